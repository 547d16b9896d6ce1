"""Genotypes from VCF and BCF. A multi-allelic record gives one variant for each ALT."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from bhgen_cli.arrays import Array, Ints, Text
from bhgen_cli.errors import DataError
from bhgen_cli.genotypes import Tally
from bhgen_cli.io.genotypes.reader import Request, Sites
from bhgen_cli.io.genotypes.samples import Samples
from bhgen_cli.io.genotypes.vcf_chunks import Chunk
from bhgen_cli.io.genotypes.vcf_file import VcfFile
from bhgen_cli.kernels import vcf_calls, vcf_records
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import take, text
from bhgen_cli.variants import Variants, has_more_autosomes, with_codes_named


class VcfReader:
    n_variants: int | None = None

    def __init__(self, path: Path, ledger: Ledger) -> None:
        self.path = path
        self._file = VcfFile(path, ledger)
        if not self._file.samples:
            raise DataError(f"{path} has no samples: it lists sites but no genotypes.")
        self.samples = Samples.named(self._file.samples)
        by_plink = any(line.startswith("##source=PLINK") for line in self._file.header_lines)
        self._has_codes = by_plink and not has_more_autosomes(self._file.dictionary("contig"))
        self._keys: tuple[int, int] | None = None
        if self._file.is_bcf:
            self._contigs = text(self._file.dictionary("contig"))
            names = self._file.dictionary("FILTER", "INFO", "FORMAT")
            genotype, dosage = (names.index(key) if key in names else -1 for key in ("GT", "DS"))
            self._keys = genotype, dosage

    def pieces(self, request: Request) -> Iterator[Callable[[Ledger], Sites]]:
        for chunk in self._file.chunks(request.region, request.shard, request.advance):
            yield partial(self._scan, chunk, request)

    def _scan(self, read: Chunk, request: Request, ledger: Ledger) -> Sites:
        chunk = read()
        with self._naming_faults(chunk):
            sites = vcf_records.scan(chunk, self._file.is_bcf)
            variants = self._variants(chunk, sites)

        def decode(rows: Ints) -> tuple[Array, Tally]:
            with self._naming_faults(chunk):
                calls, haploid, with_dosages = vcf_calls.decode(
                    chunk,
                    sites[rows],
                    self._keys,
                    len(self.samples),
                    request.samples,
                    request.dosages,
                )
            if request.dosages and with_dosages < len(rows):
                ledger.warn(f"{self.path} has records with no DS field; their GT calls are used.")
                ledger.count("variants without dosages", len(rows) - with_dosages)
            return calls, Tally(*haploid.T)

        return Sites(variants, sites["passed"].astype(np.bool_), decode)

    def _variants(self, chunk: memoryview, sites: Array) -> Variants:
        def column(name: str) -> Text:
            offsets, data = vcf_records.gather(chunk, sites[name], sites[f"{name}_end"])
            values = pa.StringArray.from_buffers(len(sites), *map(pa.py_buffer, (offsets, data)))
            values.validate(full=True)
            return values

        chromosome = (
            take(self._contigs, sites["chromosome"]) if self._keys else column("chromosome")
        )
        if self._has_codes:  # PLINK 1.9 writes X as 23 in a VCF too
            chromosome = with_codes_named(chromosome)
        position = np.ascontiguousarray(sites["position"])
        variants = Variants(chromosome, position, column("id"), column("ref"), column("alt"))
        return variants.with_default_ids()

    @contextmanager
    def _naming_faults(self, chunk: memoryview) -> Iterator[None]:
        try:
            yield
        except vcf_records.RecordError as error:
            fault, offset = error.args
            raise DataError(f"{self.path}, at {self._place(chunk, offset)}: {fault}.") from None
        except pa.ArrowIndexError:
            raise DataError(f"{self.path} is corrupt: a record has an undeclared contig.") from None
        except pa.ArrowInvalid:
            raise DataError(f"{self.path} has an id or allele that is not UTF-8 text.") from None

    def _place(self, chunk: memoryview, offset: int) -> str:
        if not self._file.is_bcf:
            start = str(chunk[offset : offset + 60], errors="replace").splitlines()[0]
            return ":".join(start.split("\t")[:2])
        contig, position = (
            int.from_bytes(chunk[offset + at : offset + at + 4], "little") for at in (8, 12)
        )
        return f"{self._contigs[contig] if contig < len(self._contigs) else '?'}:{position + 1}"
