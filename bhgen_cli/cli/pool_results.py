"""The tables of bhgen pool-test, made from the rows of one run or of all shards."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bhgen_cli.arrays import Columns, Floats
from bhgen_cli.cli.run import Run
from bhgen_cli.io.genes import GeneMap
from bhgen_cli.models.evidence import (
    FDR_LEVEL,
    BayesFactors,
    Parameter,
    benjamini_hochberg,
    inflation,
)
from bhgen_cli.models.pool.burden import gene_burdens
from bhgen_cli.models.pool.learning import Hyper
from bhgen_cli.models.pool.study import Pools
from bhgen_cli.models.special import Z_95, expit, normal_quantile
from bhgen_cli.text import take, text, to_numpy
from bhgen_cli.variants import Variants

# With fewer people's worth of an allele, a p-value cannot be uniform and hides any inflation.
_INFORMATIVE_PEOPLE = 5
_TOP_COLUMNS = ("case_frequency", "control_frequency", "beta", "p_value", "log10_bf", "fdr")


class GeneSums:
    """Each gene's sum of site scores. Sums from several shards add up to the whole."""

    def __init__(self, gene_map: GeneMap, n_pools: int) -> None:
        self._map = gene_map
        self._sums = np.zeros((len(gene_map.names), 2, n_pools))
        self._n_variants = np.zeros(len(gene_map.names), np.int64)
        self._order: dict[int, None] = {}

    def add(self, variants: Variants, scores: Floats) -> None:
        variant, gene = self._map.members(variants)
        np.add.at(self._sums, gene, scores[variant])
        np.add.at(self._n_variants, gene, 1)
        self._order.update(dict.fromkeys(gene.tolist()))

    def columns(self) -> Columns:
        genes = np.array(list(self._order), np.int64)
        sums = self._sums.reshape(len(self._sums), -1)[genes]
        return {
            "gene": take(text(self._map.names), genes),
            "n_variants": self._n_variants[genes],
            **{f"sum_{k}": column for k, column in enumerate(sums.T.copy())},
        }


def finish(run: Run, tables: Mapping[str, Columns], context: Mapping[str, Any]) -> None:
    hyper = Hyper.from_json(context["hyper"])
    variants = dict(tables["variants"])
    variants["fdr"] = benjamini_hochberg(variants["p_value"])
    run.write_table("variants", variants)
    factors = [BayesFactors("variant", variants["variant_id"], variants["log10_bf"])]
    n_found = int((variants["fdr"] <= FDR_LEVEL).sum())
    summary = f"{n_found:,} of {len(variants['fdr']):,} sites differ between case and control pools"
    if "burden" in tables:
        genes = _gene_table(run, tables["burden"], context, hyper)
        run.write_table("genes", genes)
        factors.insert(0, BayesFactors("gene", genes["gene"], genes["log10_bf"]))
        summary += (
            f", and {(genes['fdr'] <= FDR_LEVEL).sum():,} of {len(genes['fdr']):,} genes in burden"
        )
    summary += f", at a false discovery rate of {FDR_LEVEL:.0%}."
    run.write_bayes_factors(factors)
    run.write_parameters(_parameters(hyper))

    frequency = variants["effect_allele_frequency"]
    informative = np.minimum(frequency, 1 - frequency) * variants["n"] >= _INFORMATIVE_PEOPLE
    factor = inflation(variants["neg_log_10_p_value"][informative])
    run.diagnostics |= {"genomic_inflation": factor, "dispersion": hyper.dispersion.value}
    if informative.sum() >= 100:
        summary += f" The inflation factor is {factor:.2f}."
    shown = {name: variants[name] for name in ("variant_id", *_TOP_COLUMNS)}
    run.conclude(summary, shown, by=variants["neg_log_10_p_value"])


def _gene_table(run: Run, rows: Columns, context: Mapping[str, Any], hyper: Hyper) -> Columns:
    pools = Pools(**{name: np.array(values) for name, values in context["pools"].items()})
    encoded = rows["gene"].dictionary_encode()
    names, gene = encoded.dictionary, to_numpy(encoded.indices)
    present = set(names.to_pylist())
    run.drop("gene", [g for g in context["genes"] if g not in present], "has no analysed variant")
    columns = [rows["n_variants"], *(rows[f"sum_{k}"] for k in range(2 * len(pools)))]
    totals = np.column_stack([np.bincount(gene, column, len(names)) for column in columns])
    sums = totals[:, 1:].astype(np.float64).reshape(-1, 2, len(pools))
    tests = gene_burdens(sums, pools, hyper.prior.effect_sd)
    leading = {"gene": names, "n_variants": totals[:, 0].astype(np.int64)}
    return leading | tests | {"fdr": benjamini_hochberg(tests["p_value"])}


def _parameters(hyper: Hyper) -> list[Parameter]:
    """The first two rows describe the spread of sites, that is, each site's prior."""
    prior, dispersion = hyper.prior, hyper.dispersion
    shares = (np.arange(2000) + 0.5) / 2000
    normal = normal_quantile(shares)
    errors = prior.error_at(prior.error_mean + prior.error_sd * normal)
    spreads = {
        "error_rate": prior.error_limit * shares if prior.error_uniform else errors,
        "minor_allele_frequency": expit(-np.abs(prior.odds_mean + prior.odds_sd * normal)),
    }
    sd = dispersion.standard_error or math.nan
    lower, upper = np.maximum(dispersion.value + Z_95 * sd * np.array([-1, 1]), 0)
    return [
        *(
            Parameter(name, values.mean(), values.std(), *np.quantile(values, [0.025, 0.975]))
            for name, values in spreads.items()
        ),
        Parameter("dispersion", dispersion.value, sd, lower, upper),
    ]
