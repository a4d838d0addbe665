"""Find the functions that injection calls, in the job's own binaries."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.elffile import ELFFile

from mlwatch.attach import errors
from mlwatch.probes.bootstrap import NEWEST, OLDEST
from mlwatch.system import procfs
from mlwatch.system.procfs import Mapping

LIBC_FUNCTIONS = (
    *("mmap", "__errno_location", "usleep"),
    *("pthread_create", "pthread_self", "pthread_detach"),
)
PYTHON_FUNCTIONS = (
    *("Py_IsInitialized", "PyGILState_Ensure"),
    *("PyRun_SimpleStringFlags", "PyGILState_Release"),
)
_LIBC = re.compile(r"(libc|libpthread)[.-]|ld-musl")
SIGRETURN = bytes.fromhex("48c7c00f0000000f05")  # mov rax, 15; syscall
_VERSION_IN_NAME = re.compile(r"python(\d)\.(\d+)")


class StillStarting(Exception):
    """The loader has not mapped the libraries yet, or an exec has just replaced them."""


@dataclass(frozen=True)
class Interpreter:
    version: tuple[int, int]
    addresses: dict[str, int]
    sigreturn: int
    is_on_musl: bool

    def is_in(self, memory: int) -> bool:
        """Whether the open memory of a process is still that of this program."""
        try:
            return os.pread(memory, len(SIGRETURN), self.sigreturn) == SIGRETURN
        except OSError:
            return False


class _Binary:
    def __init__(self, file: BinaryIO, mapped: list[Mapping]) -> None:
        self._file, self._mapped = file, mapped
        elf: Any = ELFFile(file)
        segments = self._headers(elf.structs.Elf_Phdr, elf["e_phoff"], elf.num_segments())
        self._segments = [each for each in segments if each["p_type"] == "PT_LOAD"]
        self._base = mapped[0].start - (self._segments[0]["p_vaddr"] & ~0xFFF)
        # Looking names up by hash is far quicker than reading every symbol.
        sections = self._headers(elf.structs.Elf_Shdr, elf["e_shoff"], elf.num_sections())
        numbers = {each["sh_type"]: number for number, each in enumerate(sections)}
        hashes = numbers.get("SHT_GNU_HASH") or numbers.get("SHT_HASH")
        self._table: Any = elf.get_section(hashes) if hashes else None

    def _headers(self, layout: Any, offset: int, count: int) -> list[Any]:
        """Bare, since pyelftools takes four times as long to build an object for each."""
        self._file.seek(offset)
        return [struct_parse(layout, self._file) for _ in range(count)]

    def address(self, name: str) -> int | None:
        symbol = self._table.get_symbol(name) if self._table else None
        if symbol is None or symbol["st_shndx"] == "SHN_UNDEF":
            return None
        return int(self._base + symbol["st_value"])

    def read(self, address: int, size: int) -> bytes:
        place = address - self._base
        segment = [each for each in self._segments if each["p_vaddr"] <= place][-1]
        self._file.seek(place - segment["p_vaddr"] + segment["p_offset"])
        return self._file.read(size)

    def find_code(self, code: bytes) -> int | None:
        for mapping in self._mapped:
            if "x" in mapping.permissions:
                self._file.seek(mapping.offset)
                index = self._file.read(mapping.end - mapping.start).find(code)
                if index >= 0:
                    return mapping.start + index
        return None


def _open(pid: int, mapping: Mapping, program: str) -> BinaryIO:
    if mapping.path == program:
        return open(f"/proc/{pid}/exe", "rb")
    if not mapping.path.endswith(" (deleted)"):
        return open(f"/proc/{pid}/root{mapping.path}", "rb")
    # Upgraded since the job started. Only root can still reach the old file.
    return open(f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}", "rb")


def _version(binary: _Binary, names: Iterable[str]) -> tuple[int, int] | None:
    address = binary.address("Py_Version")  # from 3.11
    if address is not None:
        _, _, minor, major = binary.read(address, 4)
        return major, minor
    for name, version in (("PyIter_Send", (3, 10)), ("PyFrame_GetBack", (3, 9))):
        if binary.address(name):
            return version
    match = next(filter(None, map(_VERSION_IN_NAME.search, names)), None)
    return (int(match[1]), int(match[2])) if match else None


def find_interpreter(pid: int) -> Interpreter:
    mapped, program = procfs.mappings(pid), os.readlink(f"/proc/{pid}/exe")
    files: dict[str, list[Mapping]] = {}
    for each in mapped:
        if each.path == program or _LIBC.match(each.name) or each.name.startswith("libpy"):
            files.setdefault(each.path, []).append(each)
    if any("pypy" in parts[0].name for parts in files.values()):
        raise errors.UnsupportedPython(pid, "PyPy")
    addresses: dict[str, int] = {}
    version = sigreturn = None
    is_on_musl = False
    # The program first: a static interpreter may also have loaded a libpython that it never ran.
    for parts in sorted(files.values(), key=lambda parts: parts[0].path != program):
        with _open(pid, parts[0], program) as file:
            try:
                binary = _Binary(file, parts)
            except (ELFError, IndexError):
                continue
            is_libc = _LIBC.match(parts[0].name)
            wanted = LIBC_FUNCTIONS if is_libc else PYTHON_FUNCTIONS
            found = {name: address for name in wanted if (address := binary.address(name))}
            if is_libc:
                sigreturn = sigreturn or binary.find_code(SIGRETURN)
                # Its file may have any name. Only musl's holds the loader's entry, `_dlstart`.
                is_on_musl = is_on_musl or binary.address("_dlstart") is not None
            elif found and not addresses.keys() & found.keys():
                version = _version(binary, (parts[0].name, program))
                _check_supported(pid, version, binary)
            addresses = found | addresses
    if not (version and sigreturn and addresses.keys() == {*LIBC_FUNCTIONS, *PYTHON_FUNCTIONS}):
        raise StillStarting
    return Interpreter(version, addresses, sigreturn, is_on_musl)


def _check_supported(pid: int, version: tuple[int, int] | None, binary: _Binary) -> None:
    if version is None:
        raise errors.UnsupportedPython(pid, "a Python older than 3.9")
    name = f"Python {version[0]}.{version[1]}"
    if not OLDEST <= version <= NEWEST:
        raise errors.UnsupportedPython(pid, name)
    # The probe counts on the GIL to read the job's objects safely.
    if binary.address("_Py_DecRefShared"):
        raise errors.UnsupportedPython(pid, f"a free-threaded build of {name}")
