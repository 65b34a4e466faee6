"""Unpacking messages, chunks and files within limits, since a few kilobytes can stand for gigabytes."""

import bz2
from collections.abc import Callable
from pathlib import Path

import lz4.frame
import zstandard

from sceneflow_perception.errors import MAX_UNPACKED_BYTES, SceneFlowError

MAX_FILE_RATIO = 100  # sensors' data packs to a tenth at best

_UNPACKERS: dict[str, Callable[[bytes, int], bytes]] = {  # each stops at so many bytes
    "zstd": lambda data, most: zstandard.ZstdDecompressor().stream_reader(data).read(most),
    "lz4": lambda data, most: lz4.frame.LZ4FrameDecompressor().decompress(data, most),
    "bz2": lambda data, most: bz2.BZ2Decompressor().decompress(data, most),
}


def unpack(data: bytes, compression: str, size: int) -> bytes:
    """A message or chunk that claims to hold `size` bytes, or -1 if it does not say."""
    if compression in ("", "none"):
        return data
    if size <= MAX_UNPACKED_BYTES:
        data = _UNPACKERS[compression](data, (MAX_UNPACKED_BYTES if size < 0 else size) + 1)
    if max(size, len(data)) > MAX_UNPACKED_BYTES:
        raise SceneFlowError(f"data that unpacks to over the limit of {MAX_UNPACKED_BYTES // 10**6} MB")
    if size not in (len(data), -1):
        raise ValueError("not the size that it claims")
    return data


def unpack_file(file: Path, copy: Path) -> None:
    """A recording has no largest size, so its limit grows with the packed file."""
    limit = max(MAX_UNPACKED_BYTES, MAX_FILE_RATIO * file.stat().st_size)
    with file.open("rb") as source, copy.open("wb") as target:
        for piece in zstandard.ZstdDecompressor().read_to_iter(source):
            if target.tell() + len(piece) > limit:
                raise SceneFlowError(
                    f"{file} unpacks to over the limit of {limit // 10**6} MB; if that is right, unpack it with zstd -d"
                )
            target.write(piece)
