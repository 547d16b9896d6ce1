"""Read counts from a VCF or BCF with a sample for each pool.

AD holds a depth for every allele, as GATK and bcftools write it. Beside RD, as in VarScan, it
holds the ALT depth alone. A pool that lacks either depth at a site has no reads there.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from bhgen_cli.arrays import Array
from bhgen_cli.errors import DataError
from bhgen_cli.io.genotypes.vcf import VcfReader
from bhgen_cli.io.parts import Region, Shard
from bhgen_cli.io.pools.manifest import Manifest
from bhgen_cli.io.pools.sites import NO_ALLELE, SiteBlock
from bhgen_cli.kernels import vcf_records
from bhgen_cli.kernels.pool_depths import read_depths
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.pool.study import Reads
from bhgen_cli.text import take, to_numpy

_FORMAT_COLUMN = re.compile(rb"[^\t]*")
_BCF_TYPES = {0: "V1", 1: "<i1", 2: "<i2", 3: "<i4", 5: "<f4", 7: "V1"}


class DepthReader(VcfReader):
    def __init__(self, path: Path, manifest: Manifest, ledger: Ledger) -> None:
        super().__init__(path, ledger)
        self._ledger = ledger
        self._columns = manifest.columns_in(self.samples.ids, path, ledger)
        self._names = self._file.dictionary("FILTER", "INFO", "FORMAT")
        self._has_depths = False

    def blocks(self, region: Region | None, shard: Shard | None) -> Iterator[SiteBlock]:
        n_sites = 0
        for chunk in self._file.chunks(region, shard):
            if records := chunk():
                block = self._block(records)
                n_sites += len(block)
                yield block
        if n_sites and not self._has_depths and not shard:
            raise DataError(
                f"{self.path} has no read depths: it needs AD with a value for each allele, or RD "
                "and AD. bcftools mpileup -a AD adds them."
            )

    def _block(self, chunk: memoryview) -> SiteBlock:
        with self._naming_faults(chunk):
            sites = vcf_records.scan(chunk, self._file.is_bcf)
            variants = self._variants(chunk, sites)
            read = self._binary_depths if self._file.is_bcf else self._text_depths
            ref, alt, alt_only = read(chunk, sites)
        ref, alt = ref[:, self._columns], alt[:, self._columns]
        known = (ref >= 0) & (alt >= 0)
        self._has_depths |= bool(known.any())
        has_alt = ~to_numpy(pc.equal(variants.alt, NO_ALLELE))
        self._ledger.count("sites' pools with missing depths", int((~known[has_alt]).sum()))
        block = SiteBlock(variants, Reads.of(ref * known, alt * known), sites["passed"] != 0)
        unclear = alt_only & (sites["alleles"] > 2)
        reason = "multi-allelic, with one AD for whichever ALT each pool has most of"
        self._ledger.drop("variant", take(variants.id, unclear), reason)
        return block.take(~unclear)

    def _text_depths(self, chunk: memoryview, sites: Array) -> tuple[Array, Array, Array]:
        found = (_FORMAT_COLUMN.search(chunk, at) for at in sites["calls"].tolist())
        formats = [column[0] for column in found if column]
        places = {
            keys: [fields.index(key) if key in fields else -1 for key in (b"RD", b"AD")]
            for keys in set(formats)
            if (fields := keys.split(b":"))
        }
        rd, ad = np.array([places[keys] for keys in formats], np.int64).reshape(-1, 2).T
        alt_only = rd >= 0

        def depths(field: Array, item: Array) -> Array:
            requests = np.column_stack([sites["calls"], sites["end"], field, item])
            values, faulty = read_depths(chunk, requests, len(self.samples))
            if faulty >= 0:
                fault = "malformed record: it needs a column for each sample, with whole depths"
                raise vcf_records.RecordError(fault, sites["start"][faulty])
            return values

        ref = depths(np.where(alt_only, rd, ad), np.zeros(len(sites), np.int64))
        return ref, depths(ad, sites["allele"] - alt_only), alt_only

    def _binary_depths(self, chunk: memoryview, sites: Array) -> tuple[Array, Array, Array]:
        ref, alt = np.full((2, len(sites), len(self.samples)), -1, np.int32)
        alt_only = np.zeros(len(sites), np.bool_)
        for row, site in enumerate(sites):
            try:
                fields = self._integer_fields(chunk[site["calls"] : site["end"]])
            except ValueError, KeyError, IndexError:
                raise vcf_records.RecordError("corrupt BCF record", site["start"]) from None
            alt_only[row] = "RD" in fields
            item = site["allele"] - alt_only[row]
            if "AD" in fields and item < fields["AD"].shape[1]:
                ref[row], alt[row] = fields.get("RD", fields["AD"])[:, 0], fields["AD"][:, item]
        return ref, alt, alt_only

    def _integer_fields(self, data: memoryview) -> dict[str, Array]:
        """A BCF record's FORMAT fields as [samples, values] (VCF specification, 6.3.3)."""
        fields, at = {}, 0
        while at < len(data):
            key, at = _typed_values(data, at, 1)
            values, at = _typed_values(data, at, len(self.samples))
            if values.dtype.kind == "i" and values.size:
                fields[self._names[int(key[0, 0])]] = values
        return fields


def _typed_values(data: memoryview, at: int, repeats: int) -> tuple[Array, int]:
    length, kind = divmod(data[at], 16)
    at += 1
    if length == 15:
        if data[at] not in (0x11, 0x12, 0x13):
            raise ValueError
        size, at = _typed_values(data, at, 1)
        length = max(int(size[0, 0]), 0)
    values = np.frombuffer(data, _BCF_TYPES[kind], length * repeats, at)
    return values.reshape(repeats, length), at + values.nbytes
