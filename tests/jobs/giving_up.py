"""Fails at its first line of input, under something that catches the error. Or is interrupted."""

import atexit
import sys

import mlwatch


def train(*_):
    replay = [bytes([n]) * 2**20 for n in range(20)]
    print("ready", flush=True)
    with open(0) as commands:  # a spawned child's `sys.stdin` is not its parent's
        command = commands.readline().strip()
    if command == "allocate":
        bytearray(2**60)  # too much
    raise ValueError(f"bad batch after {len(replay)}")


def by_hand():
    try:
        train()
    except Exception:
        sys.exit(1)


def under_hydra():
    import hydra

    del sys.argv[1:]
    hydra.main(version_base=None)(train)()


def spawned():
    import torch.multiprocessing

    torch.multiprocessing.spawn(train, nprocs=1)


def carrying_on():
    try:
        by_hand()
    except SystemExit:
        for _ in range(3):
            mlwatch.step()
    sys.exit(3)


def interrupted():
    mlwatch.listen()
    atexit.register(lambda: sys.stdin.read())
    atexit.register(print, "ready", flush=True)
    raise KeyboardInterrupt


if __name__ == "__main__":
    globals()[sys.argv[1]]()
