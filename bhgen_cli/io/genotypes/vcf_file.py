"""A VCF or BCF file as a header and a stream of whole, still undecoded records."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from isal import igzip, isal_zlib

from bhgen_cli.errors import DataError
from bhgen_cli.io import bgzf
from bhgen_cli.io.genotypes.index import find_index, index_paths
from bhgen_cli.io.parts import Region, Shard
from bhgen_cli.io.paths import require_file
from bhgen_cli.kernels.vcf_records import whole_records
from bhgen_cli.ledger import Ledger

CHUNK_BYTES = 12 << 20
LONGEST_RECORD = 1 << 30
_BCF_MAGIC = b"BCF\2"
_FIXED_COLUMNS = 9

# Decompressed bytes, with the number of bytes on disk that they came from.
Pieces = Iterator[tuple[bytes, int]]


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

    def _pieces(self, size: int = CHUNK_BYTES) -> Pieces:
        if self._blocked:
            yield from bgzf.inflate(self.path)
            return
        with self.path.open("rb") as raw:
            file, done = igzip.open(raw) if self._gzipped else raw, 0
            try:
                while data := file.read(size):
                    yield data, raw.tell() - done
                    done = raw.tell()
            except EOFError:
                raise DataError(f"{self.path} is truncated. Copy it again.") from None
            except (igzip.BadGzipFile, isal_zlib.error):
                raise DataError(f"{self.path} is corrupt. Copy it again.") from None

    def _read_header(self) -> tuple[str, int, bool]:
        data, searched = bytearray(), 0
        for piece, _ in self._pieces(1 << 16):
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
    ) -> Iterator[bytearray]:
        """Runs of whole records. With a region, they include its records and maybe others.

        `advance` is told of the bytes read from disk.
        """
        index = None
        if self._blocked and (region or shard):
            index = find_index(self.path, self.dictionary("contig"), self._ledger)
        if index is None:
            chunks = self._join(self._pieces(), self._header_size, advance)
            return self._share(chunks, shard, self._size() - self._header_size) if shard else chunks
        span = index.span(region)
        if shard and (share := index.share(span, shard)):
            span, shard = share, None
        chunks = self._join(bgzf.inflate(self.path, *span), 0, advance)
        if shard:
            size = sum(len(data) for data, _ in bgzf.inflate(self.path, *span))
            return self._share(chunks, shard, size)
        return chunks

    def _size(self) -> int:
        if self._blocked:
            return bgzf.inflated_size(self.path)
        if self._gzipped:
            return sum(len(data) for data, _ in self._pieces())
        return self.path.stat().st_size

    def _share(self, chunks: Iterable[bytearray], shard: Shard, size: int) -> Iterator[bytearray]:
        """The records that end within the shard's share of `size` bytes."""
        # One more, since a last line may have been given its newline.
        part, offset = shard.slice(size + 1), 0
        for chunk in chunks:
            start, stop = (
                whole_records(memoryview(chunk)[: max(edge - offset, 0)], self.is_bcf)
                for edge in (part.start, part.stop)
            )
            if start < stop:
                yield chunk[start:stop]
            offset += len(chunk)
            if offset >= part.stop:
                return

    def _join(
        self, pieces: Pieces, skip: int, advance: Callable[[float], None]
    ) -> Iterator[bytearray]:
        chunk, enough = bytearray(), CHUNK_BYTES
        for data, size_on_disk in pieces:
            advance(size_on_disk)
            chunk += data[skip:]
            skip = max(skip - len(data), 0)
            if len(chunk) < enough:
                continue
            if end := whole_records(chunk, self.is_bcf):
                rest = chunk[end:]
                del chunk[end:]
                yield chunk
                chunk = rest
            enough = max(CHUNK_BYTES, 2 * len(chunk))
            if len(chunk) > LONGEST_RECORD:
                raise DataError(f"{self.path} is corrupt, or has a record of over 1 GB.")
        if chunk:
            yield self._completed(chunk)

    def _completed(self, chunk: bytearray) -> bytearray:
        unfinished = chunk[whole_records(chunk, self.is_bcf) :]
        if not unfinished:
            return chunk
        calls = [call.split(b":")[0] for call in unfinished.split(b"\t")[_FIXED_COLUMNS:]]
        if self.is_bcf or (calls and len(calls[-1].strip()) < min(map(len, calls[:-1]), default=0)):
            raise DataError(f"{self.path} is truncated within its last record. Copy it again.")
        if unfinished.strip():
            self._ledger.warn(f"{self.path} has no final newline; check that it is complete.")
        return chunk + b"\n"
