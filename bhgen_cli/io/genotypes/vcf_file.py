"""A VCF or BCF file as a header and a stream of whole, still undecoded records."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from isal import igzip, isal_zlib

from bhgen_cli.errors import DataError
from bhgen_cli.io import bgzf
from bhgen_cli.io.genotypes.index import find_index, index_paths
from bhgen_cli.io.genotypes.vcf_chunks import Chunk, Segment, joined
from bhgen_cli.io.parts import Region, Shard
from bhgen_cli.io.paths import require_file
from bhgen_cli.kernels.vcf_records import whole_records
from bhgen_cli.ledger import Ledger

CHUNK_BYTES = 12 << 20
_BCF_MAGIC = b"BCF\2"
_FIXED_COLUMNS = 9


class VcfFile:
    def __init__(self, path: Path, ledger: Ledger) -> None:
        require_file(path, ledger)
        self.path, self._ledger = path, ledger
        with path.open("rb") as file:
            start = file.read(bgzf.HEADER_SIZE)
        self._blocked = bgzf.block_size(start) is not None
        self._gzipped = start.startswith(b"\x1f\x8b")
        if self._blocked:
            bgzf.check_end_mark(path)
            # An index decides where shards are cut, so all of them must have had the same one.
            for index in index_paths(path):
                ledger.note_input(index)
        header, self._header_size, self.is_bcf = self._read_header()
        self.header_lines = [line.rstrip() for line in header.split("\n") if line.strip("\r\0")]
        self.samples = self._sample_names()

    def _stream(
        self, size: int, skip: int = 0, advance: Callable[[float], None] = lambda size: None
    ) -> Iterator[bytes]:
        """The bytes of a file that is not in blocks."""
        with self.path.open("rb") as raw:
            file, done = igzip.open(raw) if self._gzipped else raw, 0
            try:
                file.seek(skip)
                while data := file.read(size):
                    advance(raw.tell() - done)
                    done = raw.tell()
                    yield data
            except EOFError:
                raise DataError(f"{self.path} is truncated. Copy it again.") from None
            except igzip.BadGzipFile, isal_zlib.error:
                raise DataError(f"{self.path} is corrupt. Copy it again.") from None

    def _read_header(self) -> tuple[str, int, bool]:
        data, searched = bytearray(), 0
        pieces = bgzf.inflate(self.path) if self._blocked else self._stream(1 << 16)
        for piece in pieces:
            data += piece
            if data.startswith(_BCF_MAGIC):
                size = 9 + int.from_bytes(data[5:9], "little")
                if len(data) >= size:
                    return data[9:size].decode(errors="replace"), size, True
                continue
            self._check_start(bytes(data[:64]))
            # The first line that is neither blank nor ## must name the columns.
            if columns := re.compile(rb"(?m)^(?!##|\r?\n)[^\n]*\n").search(data, searched):
                return data[: columns.end()].decode(errors="replace"), columns.end(), False
            searched = data.rfind(b"\n") + 1
        if not data.strip():
            raise DataError(f"{self.path} is empty.")
        return data.decode(errors="replace"), len(data), False

    def _check_start(self, start: bytes) -> None:
        if start.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
            raise DataError(
                f"{self.path} starts with a byte-order mark (BOM), which VCF forbids. "
                "Save it as UTF-8 without one."
            )
        if start.strip() and not start.lstrip().startswith(b"#"):
            raise DataError(f"{self.path} is not a VCF or BCF file: it has no ##fileformat line.")

    def _sample_names(self) -> list[str]:
        line = self.header_lines[-1] if self.header_lines else ""
        if not line.upper().startswith("#CHROM"):
            raise DataError(f"{self.path} has a malformed header: it lacks the #CHROM line.")
        columns = line.split("\t")
        if len(columns) < _FIXED_COLUMNS - 1:
            raise DataError(
                f"{self.path}: the #CHROM line must have 8 or more tab-separated columns."
            )
        samples = columns[_FIXED_COLUMNS:]
        for name, times in Counter(samples).most_common(1):
            if times > 1:
                raise DataError(
                    f"{self.path} has a duplicate sample, {name}. Rename one (bcftools reheader)."
                )
        return samples

    def dictionary(self, *kinds: str) -> list[str]:
        """The names that a BCF's records refer to by number (VCF specification, 6.2.1)."""
        numbers = {} if "contig" in kinds else {"PASS": 0}
        following = len(numbers)
        for line in self.header_lines:
            if entry := re.match(rf"##(?:{'|'.join(kinds)})=<(?:.*?,)??ID=([^,>]*)", line):
                given = re.search(r",IDX=(\d{1,7})>$", line)
                numbers.setdefault(entry[1], int(given[1]) if given else following)
                following = max(following, numbers[entry[1]] + 1)
        names = {number: name for name, number in numbers.items()}
        return [names.get(number, "") for number in range(following)]

    def chunks(
        self,
        region: Region | None = None,
        shard: Shard | None = None,
        advance: Callable[[float], None] = lambda size: None,
    ) -> Iterator[Chunk]:
        """The records, in order. With a region, they include its records and maybe others.

        `advance` is told of the bytes read from disk.
        """
        span = None
        if self._blocked and (region or shard):
            index = find_index(self.path, self.dictionary("contig"), self._ledger)
            span = index.span(region) if index else None
            if index and span and shard and (share := index.share(span, shard)):
                span, shard = share, None
        chunks = joined(self._segments(span, advance), self.path, self.is_bcf, self._last_record)
        if shard is None:
            return chunks
        if self._gzipped:
            size = sum(segment.size for segment in self._segments(span, lambda size: None))
        else:
            size = self.path.stat().st_size - self._header_size
        return self._share(chunks, shard, size)

    def _segments(
        self, span: tuple[int, int | None] | None, advance: Callable[[float], None]
    ) -> Iterator[Segment]:
        if not self._blocked:
            for data in self._stream(CHUNK_BYTES, self._header_size, advance):
                yield Segment(len(data), memoryview(data).toreadonly)
            return
        start, stop = span or (bgzf.virtual_offset(self.path, self._header_size), None)
        done = start >> 16
        for batch in bgzf.batches(self.path, start, stop, CHUNK_BYTES):
            advance(batch.offset + len(batch.blocks) - done)
            done = batch.offset + len(batch.blocks)
            yield Segment(len(batch.wanted), batch.inflate)

    def _share(self, chunks: Iterable[Chunk], shard: Shard, size: int) -> Iterator[Chunk]:
        """The records that end within the shard's share of `size` bytes."""
        # One more, since a last line may have been given its newline.
        part, offset = shard.slice(size + 1), 0
        for chunk in chunks:
            records = chunk()
            start, stop = (
                whole_records(records[: max(edge - offset, 0)], self.is_bcf)
                for edge in (part.start, part.stop)
            )
            if start < stop:
                yield records[start:stop].toreadonly
            offset += len(records)
            if offset >= part.stop:
                return

    def _last_record(self, unfinished: bytearray) -> bytes:
        if not unfinished:
            return b""
        calls = [call.split(b":")[0] for call in unfinished.split(b"\t")[_FIXED_COLUMNS:]]
        if self.is_bcf or (calls and len(calls[-1].strip()) < min(map(len, calls[:-1]), default=0)):
            raise DataError(f"{self.path} is truncated within its last record. Copy it again.")
        if unfinished.strip():
            self._ledger.warn(f"{self.path} has no final newline; check that it is complete.")
        return bytes(unfinished) + b"\n"
