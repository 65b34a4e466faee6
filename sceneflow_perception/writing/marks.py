"""The proof that we wrote a file and nobody has changed it: a seal at its end, or a line in its folder's manifest."""

import re
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

MANIFEST = ".sceneflow-manifest"
_SEAL = b"Written by sceneflow, format 1, CRC-32 "
SEAL_SIZE = len(_SEAL) + 8
_TAIL_SIZE = SEAL_SIZE + 8  # with what closes a comment or a string
_BLOCK_SIZE = 1 << 20


def seal(file: Path, opening: bytes = b"", closing: bytes = b"") -> None:
    """Append a checksum of the file, between the bytes that make its format's readers skip it."""
    checksum = zlib.crc32(opening, _crc32(file, file.stat().st_size))
    with file.open("ab") as stream:
        stream.write(b"%s%s%08x%s" % (opening, _SEAL, checksum, closing))


def is_sealed(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.seek(max(0, file.stat().st_size - _TAIL_SIZE))
        found = re.search(_SEAL + rb"([0-9a-f]{8})\W*\Z", stream.read())
    return found is not None and int(found[1], 16) == _crc32(file, start + found.start())


def files_in(path: Path) -> Iterator[Path]:
    """The file itself, or a folder's files and links at any depth."""
    return (file for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_symlink() or not file.is_dir())


def write_manifest(folder: Path) -> None:
    lines = [manifest_line(folder, file) + b"\n" for file in sorted(files_in(folder))]
    (folder / MANIFEST).write_bytes(b"".join(lines))
    seal(folder / MANIFEST, closing=b"\n")


def read_manifest(folder: Path) -> set[bytes]:
    file = folder / MANIFEST
    return set(file.read_bytes().splitlines()) if file.is_file() and is_sealed(file) else set()


def manifest_line(folder: Path, file: Path) -> bytes:
    """It is remembered while the file stays as it is, so a writer can spread the reading over its run."""
    status = file.stat()
    checksum = _remembered_crc32(file, status.st_size, status.st_ctime_ns)
    return b"%08x %d %s" % (checksum, status.st_size, bytes(file.relative_to(folder)))


@cache
def _remembered_crc32(file: Path, size: int, _changed_ns: int) -> int:
    return _crc32(file, size)


def _crc32(file: Path, size: int) -> int:
    checksum = 0
    with file.open("rb") as stream:
        for start in range(0, size, _BLOCK_SIZE):
            checksum = zlib.crc32(stream.read(min(_BLOCK_SIZE, size - start)), checksum)
    return checksum
