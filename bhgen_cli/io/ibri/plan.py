"""What a scan learns across genes, as it is kept in hyper.json, and a shard's reading of it.

A gene belongs to the shard whose part of the file holds its first variant. The plan tells a shard
where to find the rest, and gives each row's prior, which depends on the annotations of all.
"""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from bhgen_cli.arrays import Array, Floats, Ints
from bhgen_cli.errors import DataError
from bhgen_cli.io.genes import GeneMap
from bhgen_cli.io.genotypes import VariantFilter
from bhgen_cli.io.ibri.genotypes import Genotypes, members, read_genotypes
from bhgen_cli.io.ibri.inputs import Inputs, Sources
from bhgen_cli.io.pathways import read_pathways
from bhgen_cli.io.study import Study
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.ibri.data import Data, Features, ranges, starts_of
from bhgen_cli.models.ibri.learn import Learned
from bhgen_cli.models.ibri.trait import Trait
from bhgen_cli.text import index_in, take, text
from bhgen_cli.variants import Variants

Plan = Mapping[str, Any]
MISMATCH = "--hyper was learned from other data or options. Run --fit-only again with these."


def _pack(values: Array) -> str:
    return base64.b64encode(zlib.compress(values.astype("<f8").tobytes(), 1)).decode()


def _unpack(packed: str) -> Floats:
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<f8").copy()
    except ValueError, zlib.error:
        raise DataError("The --hyper file is damaged. Run --fit-only again.") from None


def _keys(variants: Variants, rows: Ints) -> list[str]:
    chosen = variants.take(rows)
    fields = chosen.id.to_pylist(), chosen.position.tolist(), chosen.alt.to_pylist()
    return [" ".join(map(str, parts)) for parts in zip(*fields, strict=True)]


def make_plan(inputs: Inputs, learned: Learned) -> dict[str, Any]:
    data, features, variants = inputs.data, inputs.data.features, inputs.genotypes.variants
    column = data.column[np.lexsort((data.column, data.gene))]
    values = features.values[column]
    chromosomes = variants.chromosome.dictionary_encode()
    place = np.column_stack([chromosomes.indices.to_numpy(), variants.position])[column]
    return {
        "log_rate": learned.log_rate,
        "alpha": dict(zip(features.names, learned.alpha, strict=True)),
        "delta": dict(zip(data.gene_feature_labels()[0], learned.delta, strict=True)),
        "parameters": [astuple(parameter) for parameter in learned.parameters],
        "shards": {
            "genes": "\n".join(data.genes),
            "first_variants": "\n".join(_keys(variants, column[data.start[:-1]])),
            "chromosomes": chromosomes.dictionary.to_pylist(),
            "sets": features.set_names,
            "sizes": _pack(data.sizes),
            "activity": _pack(learned.activity(data.gene_features())),
            "places": _pack(np.diff(np.column_stack([column, place]), axis=0, prepend=0).T),
            "priors": _pack(
                np.column_stack(
                    [(values * learned.alpha).sum(axis=1), values[:, features.binary]]
                ).T
            ),
        },
    }


def learned_from(plan: Plan, data: Data) -> tuple[Floats, Floats]:
    """α, and each gene's probability of being active."""
    names = [*data.features.names, *data.gene_feature_labels()[0]]
    if [*plan["alpha"], *plan["delta"]] != names:
        raise DataError(MISMATCH)
    alpha, delta = (np.array(list(plan[name].values()), float) for name in ("alpha", "delta"))
    return alpha, Learned(plan["log_rate"], alpha, delta, []).activity(data.gene_features())


class Shard:
    """One shard's genes. Their first annotation is each row's whole shift in the probit."""

    def __init__(self, plan: Plan, sources: Sources, ledger: Ledger) -> None:
        self.plan, self.sources, self.ledger = plan["shards"], sources, ledger
        self.annotated = bool(plan["alpha"])
        self.genes = self.plan["genes"].split("\n")
        self.sizes = _unpack(self.plan["sizes"]).astype(np.int64)
        self.start = starts_of(self.sizes)
        places = np.cumsum(_unpack(self.plan["places"]).reshape(3, -1), axis=1).astype(np.int64)
        self.order, self.chromosome, self.position = places
        self.gene_map = sources.gene_map(ledger)
        if sources.annotations.annot:
            ledger.count("annotations", len(plan["alpha"]))

    def read(self, study: Study, trait: Trait, threads: int) -> tuple[Inputs, Floats, Floats]:
        """The inputs, α, and each gene's probability of being active."""
        parts = [read_genotypes(study.genotypes, trait, self.gene_map, threads)]
        variant, gene = self._pairs(parts[0])
        self._list_unused(parts[0].variants, variant)
        present, first, found = np.unique(gene, return_index=True, return_counts=True)
        firsts = np.array(self.plan["first_variants"].split("\n"))[present]
        is_mine = firsts == np.array(_keys(parts[0].variants, variant[first]), str)
        mine, cut = present[is_mine], present[is_mine & (found < self.sizes[present])]
        pairs = [np.stack([variant, gene])[:, np.isin(gene, mine) & ~np.isin(gene, cut)]]
        for part in self._read_whole(cut, study, trait, threads):
            variant, gene = self._pairs(part)
            variant += sum(len(earlier.variants) for earlier in parts)
            pairs.append(np.stack([variant, gene])[:, np.isin(gene, cut)])
            parts.append(part)
        inputs = self._inputs(Genotypes.concat(parts), trait, mine, *np.hstack(pairs))
        alpha = 1.0 * (np.arange(len(inputs.data.features.names)) == 0)
        return inputs, alpha, _unpack(self.plan["activity"])[mine]

    def _pairs(self, genotypes: Genotypes) -> tuple[Ints, Ints]:
        names, variant, gene = members(self.gene_map, genotypes.variants)
        gene = index_in(text(names), text(self.genes))[gene]
        if (gene < 0).any():
            raise DataError(MISMATCH)
        return variant, gene

    def _list_unused(self, variants: Variants, in_genes: Ints) -> None:
        if isinstance(self.gene_map, GeneMap):
            outside = np.bincount(in_genes, minlength=len(variants)) == 0
            self.ledger.drop("variant", take(variants.id, outside), "in no gene")
            names = text(self.gene_map.names)
            empty = take(names, index_in(names, text(self.genes)) < 0)
            self.ledger.drop("gene", empty, "has no analysed variant")

    def _read_whole(self, genes: Ints, study: Study, trait: Trait, threads: int) -> list[Genotypes]:
        """The stretches of the file that hold these genes. Other shards account for them."""
        rows, parts = ranges(self.start[genes], self.sizes[genes]), []
        for chromosome in np.unique(self.chromosome[rows]):
            span = self.position[rows[self.chromosome[rows] == chromosome]]
            region = (
                f"{self.plan['chromosomes'][chromosome]}:{max(span.min(), 0)}-{max(span.max(), 0)}"
            )
            unheard = Ledger()
            within = VariantFilter(replace(self.sources.genotypes, region=region), unheard)
            source = replace(study.genotypes, filter=within, shard=None, ledger=unheard)
            parts.append(read_genotypes(source, trait, self.gene_map, threads))
        return parts

    def _inputs(
        self, genotypes: Genotypes, trait: Trait, mine: Ints, variant: Ints, gene: Ints
    ) -> Inputs:
        variant, gene = variant[np.lexsort((variant, gene))], np.searchsorted(mine, np.sort(gene))
        rows = ranges(self.start[mine], self.sizes[mine])
        if not np.array_equal(genotypes.variants.position[variant], self.position[rows]):
            raise DataError(MISMATCH)
        names = ("shift", *self.plan["sets"]) if self.annotated else ()
        order = np.zeros(len(genotypes.variants), np.int64)
        values = np.zeros((len(order), len(names)))
        order[variant] = self.order[rows]
        values[variant] = (
            _unpack(self.plan["priors"]).reshape(-1, len(self.order)).T[rows, : len(names)]
        )
        sets = read_pathways(self.sources.pathways, self.genes, self.ledger)
        is_set, ones = np.arange(len(names)) > 0, np.ones(len(names))
        features = Features(names, values, ones, is_set, tuple(sets.names), sets.member[mine])
        genes = [self.genes[g] for g in mine.tolist()]
        data = Data.of(trait, genotypes.runs, genes, gene, variant, features)
        return Inputs(genotypes, data, order[data.column])
