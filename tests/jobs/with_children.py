"""`with_children.py FOLDER METHOD WHO`. WHO seems to load PyTorch: `child`, `both` or `ranks`."""

import mmap
import multiprocessing
import os
import sys
import threading


def load(folder, is_wanted=True):
    with open(os.path.join(folder, "libtorch_python.so"), "rb") as file:
        return mmap.mmap(file.fileno(), 1, prot=mmap.PROT_READ) if is_wanted else None


def child(folder, who):
    mapped = load(folder)
    if who == "ranks":  # the name of a thread of torch.distributed's
        with open("/proc/self/comm", "w") as name:
            name.write("pt_gloo_runloop")
    os.write(1, b"child %d\n" % os.getpid())
    threading.Event().wait()
    return mapped


if __name__ == "__main__":
    folder, method, who = sys.argv[1:]
    mapped = load(folder, who != "child")
    for _ in range(2):
        multiprocessing.get_context(method).Process(target=child, args=(folder, who)).start()
    os.write(1, b"ready\n")  # in one piece, since the children write too
    sys.stdin.read()
elif sys.argv[3:] == ["both"]:  # as a fork server does, which imports the script
    mapped = load(sys.argv[1])
