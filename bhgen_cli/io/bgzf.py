"""BGZF: gzip in independent blocks, addressed by virtual offsets (SAM specification, 4.1)."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from bhgen_cli.errors import DataError

END_MARK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
HEADER_SIZE = 18
_LARGEST_BLOCK = 1 << 16
_GZIP_WRAPPER, _NO_WRAPPER = 31, -15
_DATA_A_BLOCK = 0xFF00


def block_size(header: bytes) -> int | None:
    """The compressed size of the block that starts with these bytes, if one does."""
    if len(header) < HEADER_SIZE or header[:4] != END_MARK[:4] or header[12:14] != b"BC":
        return None
    size = int.from_bytes(header[16:18], "little") + 1
    return size if size >= len(END_MARK) else None


def check_end_mark(path: Path) -> None:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(END_MARK), 0))
        if file.read() != END_MARK:
            raise DataError(
                f"{path} is truncated: its end-of-file block is missing. Copy it again."
            )


def _corrupt(path: Path, offset: int) -> DataError:
    return DataError(f"{path} is corrupt near byte {offset:,}. Copy it again.")


def _blocks(path: Path, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    offset = file.tell()
    while header := file.read(HEADER_SIZE):
        size = block_size(header)
        if size is None:
            raise _corrupt(path, offset)
        yield offset, header + file.read(size - HEADER_SIZE)
        offset += size


def inflate(path: Path, start: int = 0, stop: int | None = None) -> Iterator[tuple[bytes, int]]:
    """The data between two virtual offsets, block by block, each with its size on disk."""
    with path.open("rb", buffering=1 << 18) as file:
        file.seek(start >> 16)
        for offset, block in _blocks(path, file):
            if stop is not None and offset << 16 >= stop:
                return
            try:
                data = isal_zlib.decompress(block, _GZIP_WRAPPER, _LARGEST_BLOCK)
            except isal_zlib.error:
                raise _corrupt(path, offset) from None
            if stop is not None and offset == stop >> 16:
                data = data[: stop & 0xFFFF]
            yield data[start & 0xFFFF :] if offset == start >> 16 else data, len(block)


def deflate(data: memoryview) -> bytes:
    """Whole blocks. A file is any number of these, then `END_MARK`."""
    blocks = []
    for start in range(0, len(data), _DATA_A_BLOCK):
        part = data[start : start + _DATA_A_BLOCK]
        body = isal_zlib.compress(part, wbits=_NO_WRAPPER)
        trailer = struct.pack("<2I", isal_zlib.crc32(part), len(part))
        size = HEADER_SIZE + len(body) + len(trailer)
        blocks += [END_MARK[:16], struct.pack("<H", size - 1), body, trailer]
    return b"".join(blocks)


def inflated_size(path: Path) -> int:
    with path.open("rb") as file:
        return sum(int.from_bytes(block[-4:], "little") for _, block in _blocks(path, file))


def ends_data(path: Path, virtual_offset: int) -> bool:
    """Whether this is the end of the file's last data."""
    offset = virtual_offset >> 16
    if not path.stat().st_size - 2 * _LARGEST_BLOCK <= offset <= path.stat().st_size:
        return False
    try:
        return not any(data.strip() for data, _ in inflate(path, virtual_offset))
    except DataError:
        return False
