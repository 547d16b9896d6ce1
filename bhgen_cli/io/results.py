"""The tables that every analysis writes: Bayes factors, parameters and what was dropped."""

import typing
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from bhgen_cli.arrays import Columns, Floats
from bhgen_cli.ledger import Dropped, Kind
from bhgen_cli.mcmc.chains import Samples
from bhgen_cli.models.evidence import (
    EVIDENCE,
    LOG10_POSITIVE,
    BayesFactors,
    Level,
    Parameter,
    evidence_grade,
)
from bhgen_cli.text import join, take, text

_TRACE_DRAWS = 250
_TRACE_PARAMETERS = 12


def _stack(parts: Sequence[Columns], names: Sequence[str]) -> Columns:
    return {n: pa.concat_arrays([pa.array(p[n]) for p in parts]) if parts else [] for n in names}


def bayes_factor_table(levels: Sequence[BayesFactors]) -> Columns:
    """Every set, and the variants with a Bayes factor of 3 or more; strongest first in a level."""
    order = typing.get_args(Level)
    parts = [_level_rows(level) for level in sorted(levels, key=lambda b: order.index(b.level))]
    return _stack(parts, ["level", "id", "prior_prob", "post_prob", "log10_bf", "evidence"])


def _level_rows(level: BayesFactors) -> Columns:
    ids = level.ids if isinstance(level.ids, pa.Array) else text(level.ids)

    def column(values: ArrayLike | None) -> Floats:
        return np.broadcast_to(np.asarray(np.nan if values is None else values, float), len(ids))

    log10_bf = column(level.log10_bf)
    rows = np.flatnonzero((log10_bf >= LOG10_POSITIVE) | (level.level != "variant"))
    rows = rows[np.argsort(-log10_bf[rows], kind="stable")]
    grades = pa.array(evidence_grade(log10_bf[rows]), mask=np.isnan(log10_bf[rows]))
    return {
        "level": pa.repeat(level.level, len(rows)),
        "id": take(ids, rows),
        "prior_prob": column(level.prior_prob)[rows],
        "post_prob": column(level.post_prob)[rows],
        "log10_bf": log10_bf[rows],
        "evidence": text(EVIDENCE).take(grades),
    }


def parameter_table(parameters: Sequence[Parameter]) -> Columns:
    fields = {"post_mean": "mean", "post_sd": "sd", "ci_lower": "lower", "ci_upper": "upper"}
    fields |= {"ess": "ess", "r_hat": "r_hat"}
    table: dict[str, Any] = {"parameter": text(parameter.name for parameter in parameters)}
    for column, field in fields.items():
        table[column] = np.array([getattr(parameter, field) for parameter in parameters], float)
    return table


def dropped_table(dropped: Sequence[Dropped]) -> Columns:
    kinds = typing.get_args(Kind)
    groups = sorted(dropped, key=lambda group: (kinds.index(group.kind), group.reason))
    parts = [
        {"kind": pa.repeat(group.kind, len(group.ids)), "id": group.ids, "reason": _reasons(group)}
        for group in groups
    ]
    return _stack(parts, ["kind", "id", "reason"])


def _reasons(group: Dropped) -> Any:
    """Dictionary-encoded, since millions of rows may share one."""
    if group.details is None:
        return pa.DictionaryArray.from_arrays(np.zeros(len(group.ids), np.int32), [group.reason])
    return join(": ", pa.scalar(group.reason), group.details).dictionary_encode()


def trace_table(samples: Samples) -> Columns:
    """A few hundred draws a chain of the parameters that mix worst, for the report."""
    chains, length, _ = samples.draws.shape
    kept = np.arange(0, length, -(-length // _TRACE_DRAWS))
    table = {
        "chain": np.repeat(np.arange(1, chains + 1), len(kept)),
        "iteration": np.tile(1 + kept * samples.sweeps // length, chains),
    }
    for k in np.sort(np.argsort(samples.ess)[:_TRACE_PARAMETERS]):
        table.setdefault(samples.names[k], samples.draws[:, kept, k].ravel())
    return table
