"""One BAM or CRAM file, and the reference that it was aligned to.

pysam opens the files and searches their indexes. Its pileup is slower than samtools', so the
records are counted by a kernel instead: straight from the BGZF blocks of a BAM, and re-encoded
from pysam's reads for a CRAM.
"""

import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pysam

from bhgen_cli.arrays import Array
from bhgen_cli.errors import DataError
from bhgen_cli.io import bgzf
from bhgen_cli.io.paths import require_file
from bhgen_cli.io.pools.sites import BASES
from bhgen_cli.kernels.pool_pileup import N_SLOTS, count_bases
from bhgen_cli.ledger import Ledger
from bhgen_cli.variants import normal_chromosome

UNKNOWN_BASE = 4
_CHUNK_BYTES = 1 << 20
_BASE_CODES = np.full(256, UNKNOWN_BASE, np.int64)
_BASE_CODES[list(BASES.encode())] = range(4)
_HEX_OF_BASE = str.maketrans("=ACMGRSVTWYHKDBN", "0123456789abcdef")
_RECORD = struct.Struct("<iiiBBHHHiiii")
# What ends a whole file in versions 2.1 and 3 (CRAM specification, section 9).
_CRAM_ENDS = (bytes.fromhex("01000606010001000100"), bytes.fromhex("01000100ee63014b"))


class Reference:
    def __init__(self, path: Path, ledger: Ledger) -> None:
        require_file(path, ledger)
        pysam.set_verbosity(0)
        self.path = path
        try:
            self._file = pysam.FastaFile(str(path.resolve()))
        except OSError, ValueError:
            raise DataError(
                f"The reference {path} is not an indexed FASTA file. Run samtools faidx on it."
            ) from None
        self.lengths = dict(zip(self._file.references, self._file.lengths, strict=True))
        self._names = {normal_chromosome(name): name for name in self.lengths}
        self.checksum = cache(self._checksum)

    def name_of(self, contig: str) -> str | None:
        return contig if contig in self.lengths else self._names.get(normal_chromosome(contig))

    def bases(self, contig: str, start: int, stop: int) -> Array:
        """Indices into `BASES`, or `UNKNOWN_BASE`. Positions count from 0."""
        codes = np.full(stop - start, UNKNOWN_BASE)
        letters = self._file.fetch(self.name_of(contig), start, stop).upper().encode()
        codes[: len(letters)] = _BASE_CODES[np.frombuffer(letters, np.uint8)]
        return codes

    def _checksum(self, contig: str) -> str:
        letters = self._file.fetch(self.name_of(contig)).upper().encode()
        return hashlib.md5(letters, usedforsecurity=False).hexdigest()


class AlignmentFile:
    """Only one thread may use it at a time."""

    def __init__(self, path: Path, reference: Reference | None, ledger: Ledger) -> None:
        require_file(path, ledger)
        self.path, self._reference = path, reference
        self._is_cram = self._check_whole()
        pysam.set_verbosity(0)
        # With no REF_PATH, htslib may ask a web service for the sequences of a CRAM.
        os.environ["REF_PATH"] = os.environ["REF_CACHE"] = os.devnull
        fasta = str(reference.path.resolve()) if reference and self._is_cram else None
        with self._naming_faults():
            self._file = pysam.AlignmentFile(str(path.absolute()), reference_filename=fasta)
            contigs = self._file.header.to_dict().get("SQ", [])
        if not self._file.has_index():
            raise DataError(f"{path} has no index. Sort it, and run samtools index on it.")
        self.lengths: dict[str, int] = {line["SN"]: line["LN"] for line in contigs}
        # A BAM cut from a larger one often keeps its old checksums, but a CRAM needs them right.
        self._checksums = {
            line["SN"]: line["M5"].lower() for line in contigs if "M5" in line and self._is_cram
        }
        self._names = {normal_chromosome(name): name for name in self.lengths}
        if reference:
            self._check_contigs(reference)

    def _check_whole(self) -> bool:
        """Whether the file is a CRAM. Both formats can be cut where htslib sees no fault."""
        with self.path.open("rb") as file:
            start = file.read(bgzf.HEADER_SIZE)
            file.seek(max(self.path.stat().st_size - 16, 0))
            end = file.read()
        if bgzf.block_size(start):
            bgzf.check_end_mark(self.path)
            return False
        if not start.startswith(b"CRAM"):
            raise DataError(
                f"{self.path} is not a BAM or CRAM file. Convert it with samtools sort."
            )
        if not end.endswith(_CRAM_ENDS):
            raise DataError(f"{self.path} is truncated: its end marker is missing. Copy it again.")
        if self._reference is None:
            raise DataError(f"{self.path} is a CRAM, which needs its reference. Give --reference.")
        return True

    def _check_contigs(self, reference: Reference) -> None:
        for contig, length in self.lengths.items():
            # htslib would look for a CRAM's absent contig wherever the header says.
            if self._is_cram and contig not in reference.lengths:
                raise self.wrong_reference(f"it lacks {contig}")
            name = reference.name_of(contig)
            if name and reference.lengths[name] != length:
                raise self.wrong_reference(
                    f"{name} has {reference.lengths[name]:,} bases there, not {length:,}"
                )

    def wrong_reference(self, evidence: str) -> DataError:
        assert self._reference
        return DataError(
            f"{self._reference.path} is the wrong reference for {self.path}: {evidence}. "
            "Give the FASTA file that the reads were aligned to."
        )

    def check_sequence(self, contig: str) -> None:
        """Compares the reference with what the header says of a contig that is about to be read."""
        name = self.name_of(contig)
        if not (self._reference and name):
            return
        if not self._reference.name_of(name):
            raise self.wrong_reference(f"it lacks {name}")
        if name in self._checksums and self._checksums[name] != self._reference.checksum(name):
            raise self.wrong_reference(f"the checksum of {name} differs")

    def name_of(self, contig: str) -> str | None:
        return contig if contig in self.lengths else self._names.get(normal_chromosome(contig))

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError, ValueError, struct.error:
            doubt = "was made with another reference" if self._is_cram else "is not sorted"
            raise DataError(
                f"{self.path} is corrupt, {doubt}, or has an outdated index. "
                "Check it with samtools view -c, and index it again."
            ) from None

    def next_covered(self, contig: str, start: int) -> int | None:
        """The first position from `start` on that a read spans."""
        name = self.name_of(contig)
        if name is None or start >= self.lengths[name]:
            return None
        if self._is_cram:
            self.check_sequence(name)
        with self._naming_faults():
            read = next(self._file.fetch(name, start), None)
        return None if read is None else max(read.reference_start, start)

    def count(self, contig: str, start: int, stop: int, qualities: tuple[int, int]) -> Array:
        """[position, slot] of the kernel, given the least mapping and base qualities."""
        counts = np.zeros((stop - start, N_SLOTS), np.int32)
        name = self.name_of(contig)
        if name is None or start >= self.lengths[name]:
            return counts
        number, data, enough = self._file.get_tid(name), bytearray(), 1
        with self._naming_faults():
            for piece in self._records(name, start, stop):
                data += piece
                if len(data) >= enough:
                    kept = count_bases(data, counts, number, start, *qualities, False)
                    if kept < 0:
                        return counts
                    # Chunks start small, since a lone site needs little of the file.
                    enough = max(min(4 * len(data), _CHUNK_BYTES), 2 * kept)
                    del data[kept:]
            count_bases(data, counts, number, start, *qualities, True)
        return counts

    def _records(self, contig: str, start: int, stop: int) -> Iterator[bytes]:
        """BAM records from the first that reaches the window. They may run on past it."""
        reads = self._file.fetch(contig, start, stop)
        if self._is_cram:
            yield from map(_encode, reads)
        elif first := next(reads, None):
            yield _encode(first)
            yield from bgzf.inflate(self.path, self._file.tell())


def _encode(read: Any) -> bytes:
    """A read as a BAM record without its tags."""
    name, bases = read.query_name.encode() + b"\0", read.query_sequence or ""
    operations = [length << 4 | kind for kind, length in read.cigartuples or ()]
    body = b"".join(
        (
            name,
            struct.pack(f"<{len(operations)}I", *operations),
            bytes.fromhex(bases.translate(_HEX_OF_BASE) + "0" * (len(bases) % 2)),
            read.query_qualities or b"\xff" * len(bases),
        )
    )
    place = read.reference_id, read.reference_start, len(name), read.mapping_quality, 0
    mate = read.next_reference_id, read.next_reference_start, 0
    size = _RECORD.size - 4 + len(body)
    return _RECORD.pack(size, *place, len(operations), read.flag, len(bases), *mate) + body
