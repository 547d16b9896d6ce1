"""Turns a file into text, whatever its compression, encoding and line ends."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from charset_normalizer import from_bytes
from isal import igzip, isal_zlib

from bhgen_cli.errors import DataError
from bhgen_cli.io import bgzf
from bhgen_cli.ledger import Ledger

CHUNK_CHARACTERS = 1 << 22
SAMPLE_BYTES = 1 << 16
# Tables of numbers are not prose, so the first that decodes wins, however messy it looks.
ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
ARROW_CODECS = {b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bz2"}
DAMAGE: tuple[Any, ...] = (OSError, EOFError, isal_zlib.error, pa.ArrowException)
ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """The decompressed bytes of a file. Faults met while reading it become DataErrors."""
    try:
        with path.open("rb") if path.is_file() else io.BytesIO(_drain(path)) as raw:
            magic = raw.read(4)
            raw.seek(0)
            if magic in ARCHIVES:
                raise DataError(f"{path} is a workbook or a zip archive. Save it as TSV or CSV.")
            if magic.startswith(b"\x1f\x8b"):
                _check_bgzf_end(path)
                yield igzip.open(raw)
            elif magic in ARROW_CODECS:
                yield pa.CompressedInputStream(raw, ARROW_CODECS[magic])
            else:
                yield raw
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except DAMAGE as error:
        raise DataError(f"{path} is truncated or corrupt ({error}). Copy it again.") from error


def _check_bgzf_end(path: Path) -> None:
    """BGZF that was cut between two blocks is still valid gzip."""
    if path.is_file():
        with path.open("rb") as file:
            if bgzf.block_size(file.read(bgzf.HEADER_SIZE)):
                bgzf.check_end_mark(path)


@cache
def _drain(pipe: Path) -> bytes:
    """A pipe can be read only once, and readers look at a file's start before they parse it."""
    return pipe.read_bytes()


def first_bytes(path: Path, count: int) -> bytes:
    with open_bytes(path) as stream:
        return bytes(stream.read(count))


def plain_name(path: Path) -> str:
    """The file's name without the ending of its compression."""
    return path.stem if path.suffix.lower() in (".gz", ".bgz", ".zst", ".bz2") else path.name


def is_parquet(path: Path) -> bool:
    return first_bytes(path, 5) == b"PAR1\x15"


def text_chunks(path: Path, size: int = CHUNK_CHARACTERS) -> Iterator[str]:
    """The file as pieces of whole lines, each ending in a plain newline."""
    encoding = _encoding(path)
    with open_bytes(path) as stream:
        reader = io.TextIOWrapper(stream, encoding, errors="backslashreplace")
        chunk = reader.read(size).lstrip("\ufeff")
        while chunk:
            chunk += reader.readline()
            if "\0" in chunk:
                raise _not_text(path)
            yield chunk if chunk.endswith("\n") else chunk + "\n"
            chunk = reader.read(size)


def _encoding(path: Path) -> str:
    sample = first_bytes(path, SAMPLE_BYTES)
    if len(sample) == SAMPLE_BYTES:
        # The sample must not end inside a character.
        ends = range(SAMPLE_BYTES - 4, 0, -4)
        sample = sample[: next((end for end in ends if sample[end] < 0x80), None)]
    found = from_bytes(
        sample, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    return min((match.encoding for match in found), key=ENCODINGS.index, default="utf_8")


def _not_text(path: Path) -> DataError:
    return DataError(f"{path} is not a text file, or is corrupt. Save it as UTF-8 text.")


def lines_of(chunk: str) -> list[str]:
    return chunk.split("\n")[:-1]


def first_lines(path: Path) -> list[str]:
    """The start of a text file, for telling formats apart; it reaches past any `##` preamble."""
    lines: list[str] = []
    for chunk in text_chunks(path, SAMPLE_BYTES):
        lines += lines_of(chunk)
        if sum(bool(line.strip()) and line[0] not in "#!" for line in lines[-200:]) > 2:
            break
    return lines


def read_lines(path: Path, ledger: Ledger) -> list[str]:
    """Every line without its end. Blank lines are kept, so that item i is line i + 1."""
    lines = [line for chunk in text_chunks(path) for line in lines_of(chunk)]
    ledger.note_input(path)
    return lines
