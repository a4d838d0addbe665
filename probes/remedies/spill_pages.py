"""Write pages of the job's memory to a file, and map that file over them.

Every address stays as it was, so views, aliases and raw pointers go on working. The mapping is
private: a page that the job changes comes back into memory, and a forked child has its own copy.
"""

from __future__ import annotations

import ctypes
import itertools
import mmap
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any

from ..core.atomic import Query, ask, choose
from ..core.descriptors import OwnFile
from .base import Refusal
from .disk import Disk, DiskFull

PAGE = mmap.PAGESIZE
LEAST_BYTES = 4 * PAGE
PIECE_BYTES = 8 * 2**20  # the job's other threads wait while one is written
# Of the mappings that the kernel allows a process, this share stays free for the job.
SPARE_MAPPINGS = 0.2
RECOUNT_EVERY = 4096
_MAP_FIXED = 0x10
_ACCESS, _PRIVATELY = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
# By the top byte of a page's entry in pagemap: present, and neither a file's nor shared.
_IS_PRIVATE = bytes(byte & 0xA0 == 0x80 for byte in range(256))
_WORD, _FLAGS = ctypes.sizeof(ctypes.c_size_t), 7
# Runs a query only if nothing can write to the block meanwhile. Otherwise it answers None.
Guard = Callable[[Query], Any]


class PageMover:
    def __init__(self, disk: Disk) -> None:
        if not os.access("/proc/self/pagemap", os.R_OK):
            raise Refusal("This system does not report which pages of a process are in memory.")
        self.disk, self.moved = disk, 0
        # PyDLL keeps the GIL, so that no Python code runs between the write and the mapping.
        libc = ctypes.PyDLL(None, use_errno=True)
        self._write, self._map = libc.pwrite, libc.mmap
        self._write.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_long
        self._map.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
        self._write.restype, self._map.restype = ctypes.c_ssize_t, ctypes.c_void_p
        self._sizes: dict[int, int] = {}  # of each file that may still be mapped, by its inode
        self._used = self._mappings_left = 0
        self._pagemap: OwnFile | None = None
        self._file: OwnFile | None = None
        self._inode = 0
        self._try_mapping()

    def _try_mapping(self) -> None:
        """Raise Refusal unless a file in the chosen folder can be mapped into memory.

        This is tried first, since a mapping that fails over the job's pages could lose them.
        """
        file = self.disk.new_file()
        try:
            os.write(file.number, b"\0")
            mmap.mmap(file.number, 1, access=mmap.ACCESS_COPY).close()
        except OSError as error:
            raise Refusal(f"Files in {self.disk.folder} cannot be mapped: {error}.") from None
        finally:
            file.close()

    def close_files(self) -> None:
        """Close the open files. The spill file itself lasts for as long as any of it is mapped.

        Later pages go to a new file, which can be freed separately.
        """
        file, pagemap, self._file, self._pagemap = self._file, self._pagemap, None, None
        if file and file.is_open():
            # Starts writing it out, since a page cannot leave memory before that.
            os.posix_fadvise(file.number, 0, 0, os.POSIX_FADV_DONTNEED)
        for each in filter(None, (file, pagemap)):
            each.close()

    def _private(self, first_page: int, count: int) -> bytes:
        """Return a byte for each page, which is 1 if the page takes up the job's own memory."""
        self._pagemap = self._pagemap or OwnFile("/proc/self/pagemap", os.O_RDONLY)
        return os.pread(self._pagemap.number, 8 * count, 8 * first_page)[7::8].translate(
            _IS_PRIVATE
        )

    def is_from_glibc(self, address: int, size: int, guard: Guard) -> bool | None:
        """Return whether glibc's malloc made this block, or None if `guard` does not allow a look.

        The test is the length that malloc keeps in front of each block, which shared or pinned
        memory lacks. Other allocators count on a released page being zero, which a file's page is
        not.
        """
        if address % PAGE < _WORD and self._private(address // PAGE - 1, 1) != b"\1":
            return False
        word = guard(ask(getattr, ask(ctypes.c_size_t.from_address, address - _WORD), "value"))
        return None if word is None else size < word & ~_FLAGS < size + 2 * PAGE

    def pieces(self, address: int, size: int) -> Iterator[tuple[int, int]]:
        """Yield the address and size of each run of a block's whole pages that are in memory."""
        end, most = (address + size) // PAGE, PIECE_BYTES // PAGE
        for first in range(-(-address // PAGE), end, most):
            page = first
            for is_private, run in itertools.groupby(self._private(first, min(most, end - first))):
                count = len(list(run))
                if is_private and (count + 1) * PAGE >= LEAST_BYTES:
                    yield page * PAGE, count * PAGE
                page += count

    def move(self, address: int, size: int, guard: Guard) -> bool:
        """Move pages to disk, and return True, or False if `guard` does not allow it.

        If this raises DiskFull, the pages are as they were.
        """
        try:
            self._make_room(size)
            if self._file is None:
                self._file = self.disk.new_file()
                self._inode = os.fstat(self._file.number).st_ino
                self._used -= self._sizes.pop(self._inode, 0)  # that file is gone
        except OSError as error:
            raise self.disk.failed(error) from None
        number, offset = self._file.number, self._sizes.get(self._inode, 0)
        is_written = ask(operator.eq, ask(self._write, number, address, size, offset), size)
        mapping = ask(self._map, address, size, _ACCESS, _PRIVATELY, number, offset)
        ctypes.set_errno(0)
        result = guard(choose(is_written, {True: mapping}, itertools.repeat(0)))
        if result is None:
            return False
        if result != address:
            code = ctypes.get_errno()
            raise self.disk.failed(OSError(code, os.strerror(code) if code else "it has no room"))
        self._sizes[self._inode] = offset + size
        self._used, self.moved = self._used + size, self.moved + size
        self._mappings_left -= 2
        return True

    def _make_room(self, size: int) -> None:
        if self._mappings_left <= 0 or self._used + size > self.disk.budget:
            self._recount()
        self.disk.check_room(self._used, size)

    def _recount(self) -> None:
        with open("/proc/self/maps", "rb") as maps:
            lines = maps.readlines()
        with open("/proc/sys/vm/max_map_count") as setting:
            most = int(setting.read())
        mapped = {int(line.split(None, 5)[4]) for line in lines if line.endswith(b"(deleted)\n")}
        mapped |= {self._inode} if self._file else set()
        self._sizes = {inode: size for inode, size in self._sizes.items() if inode in mapped}
        self._used = sum(self._sizes.values())
        self._mappings_left = min(int(most * (1 - SPARE_MAPPINGS)) - len(lines), RECOUNT_EVERY)
        if self._mappings_left <= 0:
            raise DiskFull(
                f"The job is close to its limit of {most:,} memory mappings, and each array on "
                "disk takes two. Raise vm.max_map_count with sysctl, and apply it again."
            )
