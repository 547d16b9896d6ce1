"""BGZF: gzip in independent blocks, addressed by virtual offsets (SAM specification, 4.1)."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from isal import igzip, isal_zlib

from bhgen_cli.errors import DataError

END_MARK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
HEADER_SIZE = 18
_LARGEST_BLOCK = 1 << 16
_GZIP_WRAPPER, _NO_WRAPPER = 31, -15
_DATA_A_BLOCK = 0xFF00
_READ_AHEAD = 1 << 18
_REPEATED_BLOCKS = 3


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
    return DataError(f"{path} is corrupt after byte {offset:,}. Copy it again.")


def _blocks(path: Path, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    offset = file.tell()
    while header := file.read(HEADER_SIZE):
        size = block_size(header)
        if size is None:
            raise _corrupt(path, offset)
        block = header + file.read(size - HEADER_SIZE)
        if _data_size(block) > _LARGEST_BLOCK:
            raise _corrupt(path, offset)
        yield offset, block
        offset += size


def _data_size(block: bytes) -> int:
    return int.from_bytes(block[-4:], "little")


def inflate(path: Path, start: int = 0) -> Iterator[bytes]:
    """The data from a virtual offset on, block by block."""
    with path.open("rb", buffering=_READ_AHEAD) as file:
        file.seek(start >> 16)
        for offset, block in _blocks(path, file):
            try:
                data = isal_zlib.decompress(block, _GZIP_WRAPPER, _LARGEST_BLOCK)
            except isal_zlib.error:
                raise _corrupt(path, offset) from None
            yield data[start & 0xFFFF :] if offset == start >> 16 else data


class Batch(NamedTuple):
    """Consecutive blocks from `offset`. They hold `size` bytes, of which some are `wanted`."""

    path: Path
    offset: int
    blocks: bytes
    size: int
    wanted: range

    def inflate(self) -> memoryview:
        """The data up to the last wanted byte. Other threads run meanwhile."""
        try:
            with igzip.open(io.BytesIO(self.blocks)) as file:
                data, more = file.read(self.size), file.read(1)
        except EOFError, igzip.BadGzipFile, isal_zlib.error:
            raise _corrupt(self.path, self.offset) from None
        if more or len(data) < self.size:
            raise _corrupt(self.path, self.offset)
        return memoryview(data)[: self.wanted.stop]


def batches(path: Path, start: int, stop: int | None, enough: int) -> Iterator[Batch]:
    """The data between two virtual offsets, about `enough` wanted bytes at a time.

    Each batch repeats the last blocks of the one before, so that a record that lies across the
    two is usually whole in the second, and nothing need be copied.
    """
    with path.open("rb", buffering=_READ_AHEAD) as file:
        first, skip, size, end = start >> 16, start & 0xFFFF, 0, 0
        file.seek(first)
        blocks: list[bytes] = []
        for offset, block in _blocks(path, file):
            if stop is not None and offset << 16 >= stop:
                break
            blocks.append(block)
            before, size = size, size + _data_size(block)
            end = min(before + (stop & 0xFFFF), size) if stop and offset == stop >> 16 else size
            if end - skip >= enough:
                yield Batch(path, first, b"".join(blocks), size, range(skip, end))
                blocks = blocks[-_REPEATED_BLOCKS:]
                first = offset + len(block) - sum(map(len, blocks))
                skip = size = end = sum(map(_data_size, blocks))
        if end > skip:
            yield Batch(path, first, b"".join(blocks), size, range(skip, end))


def virtual_offset(path: Path, position: int) -> int:
    """Of this byte of the data."""
    with path.open("rb") as file:
        for offset, block in _blocks(path, file):
            if position < _data_size(block):
                return offset << 16 | position
            position -= _data_size(block)
        return file.tell() << 16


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


def ends_data(path: Path, place: int) -> bool:
    """Whether this virtual offset is the end of the file's last data."""
    offset = place >> 16
    if not path.stat().st_size - 2 * _LARGEST_BLOCK <= offset <= path.stat().st_size:
        return False
    try:
        return not any(data.strip() for data in inflate(path, place))
    except DataError:
        return False
