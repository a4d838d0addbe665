"""Bytes that wait on disk, in files that have no name and so vanish with the job."""

from __future__ import annotations

import ctypes
import os
import weakref

from ....core.descriptors import OwnFile
from ....remedies.base import Refusal

# The job's own checkpoints come first.
LEAST_FREE = 2**30
MOST_FILES, LEAST_FILE = 32, 2**20
# These free no memory, or report a full disk only after the write.
_UNFIT = ("tmpfs", "ramfs", "devtmpfs", "nfs", "nfs4", "cifs", "smb3")


class DiskFull(Refusal):
    def __init__(self, why: str) -> None:
        super().__init__(f"{why} It has stopped, and what it has moved can still be read.")


def _free(folder: str) -> int:
    found = os.statvfs(folder)
    return found.f_bavail * found.f_frsize


def _file_system(folder: str) -> str:
    device = os.stat(folder).st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}"
    if not os.path.exists("/proc/self/mountinfo"):
        return ""
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        kinds = (x.partition(" - ")[2].split()[0] for x in mounts if x.split()[2] == wanted)
        return next(kinds, "")


def _choose_folder() -> str:
    """The job's folder for temporary files, or else the first other one that is on a local disk."""
    candidates = [*filter(None, [os.environ.get("TMPDIR")]), "/var/tmp", "/tmp", os.curdir]
    for folder in map(os.path.abspath, candidates if hasattr(os, "preadv") else ()):
        is_open = os.path.isdir(folder) and os.access(folder, os.W_OK)
        if is_open and _file_system(folder) not in _UNFIT and _free(folder) > LEAST_FREE:
            return folder
    raise Refusal(
        f"None of {', '.join(candidates)} is a folder on a local disk that the job can write to, "
        f"with {LEAST_FREE // 2**30} GiB to spare."
    )


def _memory_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


class _File:
    """Only ever appended to, so a forked child can read it. It goes with its last extent."""

    def __init__(self, folder: str) -> None:
        path = os.path.join(folder, f".mlwatch-{os.urandom(8).hex()}")
        self._file, self.size = OwnFile(path, os.O_RDWR | os.O_CREAT | os.O_EXCL), 0
        os.unlink(path)
        # Not at exit, when the job's own last steps may still need it.
        weakref.finalize(self, self._file.close).atexit = False

    def descriptor(self) -> int:
        if not self._file.is_open():
            raise OSError("the job has closed the file that mlwatch moved its tensors to")
        return self._file.number


class Extent:
    __slots__ = ("_file", "_offset", "size")

    def __init__(self, file: _File, offset: int, size: int) -> None:
        self._file, self._offset, self.size = file, offset, size

    def read_into(self, address: int) -> None:
        memory, done = _memory_at(address, self.size), 0
        while done < self.size:
            count = os.preadv(self._file.descriptor(), [memory[done:]], self._offset + done)
            if not count:
                raise OSError("the file that mlwatch moved the job's tensors to is cut short")
            done += count


class SpillFiles:
    def __init__(self, budget: int | None) -> None:
        self.folder = _choose_folder()
        self.budget = budget or _free(self.folder) // 2
        self._files: list[weakref.ref[_File]] = []

    def write(self, address: int, size: int) -> Extent:
        """Raises DiskFull, and the caller then still has the bytes."""
        files = [file for file in (reference() for reference in self._files) if file]
        if sum(file.size for file in files) + size > self.budget:
            raise DiskFull(f"The disk budget of {self.budget / 2**20:,.0f} MiB is used up.")
        try:
            if _free(self.folder) - size < LEAST_FREE:
                raise DiskFull(f"The disk of {self.folder} is nearly full.")
            if not files or files[-1].size >= max(self.budget // MOST_FILES, LEAST_FILE):
                files.append(_File(self.folder))
            self._files = list(map(weakref.ref, files))
            file, memory, done = files[-1], _memory_at(address, size), 0
            while done < size:
                done += os.pwrite(file.descriptor(), memory[done:], file.size + done)
        except OSError as error:
            raise DiskFull(f"Cannot write to {self.folder}: {error.strerror or error}.") from None
        file.size += size
        return Extent(file, file.size - size, size)
