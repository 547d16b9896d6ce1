"""Derives the same quantities from whichever of them a file gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.io.sumstats.dialects import Dialect
from bhgen_cli.io.tables import Table
from bhgen_cli.io.variant_columns import VariantColumns
from bhgen_cli.models.special import neg_log10_p_from_z, z_from_neg_log10_p
from bhgen_cli.parallel import ordered_map
from bhgen_cli.text import join, to_numpy
from bhgen_cli.variants import Variants

Z_95 = 1.959964
# Below this a double loses digits, and soon underflows.
SMALLEST_P = 1e-300
LARGEST_Z = 1e100


@dataclass(frozen=True)
class SumStats:
    """NaN marks what the file does not give. `variants.alt` is the effect allele."""

    variants: Variants
    beta: Floats  # the log of an odds ratio
    standard_error: Floats
    z: Floats  # NaN where the sign is unknown
    abs_z: Floats
    neg_log10_p: Floats
    frequency: Floats  # of the effect allele
    minor_frequency: Floats  # also known where the file has only a MAF
    n: Floats
    n_cases: Floats
    binary: bool | None

    def __len__(self) -> int:
        return len(self.variants)

    def take(self, selection: Array | slice) -> SumStats:
        numbers = {name: getattr(self, name)[selection] for name in _NUMBERS}
        return SumStats(self.variants.take(selection), **numbers, binary=self.binary)

    @staticmethod
    def concat(parts: Sequence[SumStats], threads: int) -> SumStats:
        columns = ([getattr(part, name) for part in parts] for name in _NUMBERS)
        numbers = dict(zip(_NUMBERS, ordered_map(np.concatenate, columns, threads), strict=True))
        variants = Variants.concat([part.variants for part in parts], threads)
        return SumStats(variants, **numbers, binary=parts[0].binary)


_NUMBERS = [field.name for field in fields(SumStats)][1:-1]


def derive(table: Table, dialect: Dialect) -> SumStats:
    """Rows without a usable statistic get NaN in `abs_z`, and those with only p = 0 infinity."""
    column = _Columns(table, dialect.columns)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        beta, standard_error = _effect(column)
        stated_z, stated_p = column.finite("z"), _neg_log10_p(column)
        p_is_zero = np.isinf(stated_p)
        stated_p[p_is_zero] = np.nan
        # A p-value outranks beta / se, which files round coarsely and saddlepoint tests correct.
        abs_z = _fill(np.abs(stated_z), z_from_neg_log10_p, stated_p)
        if column.is_t_statistic:
            abs_z = _first(z_from_neg_log10_p(stated_p), abs_z)
        abs_z = _first(
            abs_z, np.sqrt(column.within("chisq", 0, np.inf)), np.abs(beta) / standard_error
        )
        abs_z[~(abs_z < LARGEST_Z)] = np.nan
        abs_z[np.isnan(abs_z) & p_is_zero] = np.inf
        direction = np.sign(_first(np.where(beta == 0, np.nan, beta), stated_z))
        z = np.where(abs_z == 0, 0, direction * abs_z)
        standard_error = _first(standard_error, _positive(np.abs(beta) / abs_z))
        beta = _first(beta, np.sign(z) * _positive(abs_z * standard_error))
    frequency = column.within("effect_allele_frequency", 0, 1)
    either = _first(frequency, column.within("maf", 0, 1))
    n_cases = column.within("n_cases", 0, np.inf)
    return SumStats(
        variants=_variants(table, dialect),
        beta=beta,
        standard_error=standard_error,
        z=z,
        abs_z=abs_z,
        neg_log10_p=_fill(stated_p, neg_log10_p_from_z, abs_z),
        frequency=frequency,
        minor_frequency=np.minimum(either, 1 - either),
        n=_first(column.within("n", 0, np.inf), n_cases + column.within("n_controls", 0, np.inf)),
        n_cases=n_cases,
        binary=dialect.binary,
    )


@dataclass(frozen=True)
class _Columns:
    table: Table
    names: dict[str, str]

    @property
    def is_t_statistic(self) -> bool:
        return self.names.get("z", "").upper() in ("T", "T_STAT", "STAT")

    def finite(self, role: str) -> Floats:
        if role not in self.names:
            return np.full(len(self.table), np.nan)
        values = self.table.numbers(
            self.names[role], finite=False, whole=role.startswith("n_") or role == "n"
        )
        values[np.isinf(values)] = np.nan
        return values

    def within(self, role: str, low: float, high: float) -> Floats:
        values = self.finite(role)
        if role in self.names:
            values[values == -9] = np.nan
            allowed = f"from {low} to {high}" if high < np.inf else f"{low} or more"
            self.table.refuse(
                (values < low) | (values > high),
                self.names[role],
                f"cannot be a {role}, which is {allowed}. Check that this is the right column.",
            )
        return values


def _first(values: Floats, *fallbacks: Floats) -> Floats:
    for fallback in fallbacks:
        values = np.where(np.isnan(values), fallback, values)
    return values


def _fill(values: Floats, convert: Callable[[Floats], Floats], source: Floats) -> Floats:
    """Like `_first`, for a fallback that is costly to compute."""
    gaps = np.isnan(values) & np.isfinite(source)
    values = values.copy()
    values[gaps] = convert(source[gaps])
    return values


def _positive(values: Floats) -> Floats:
    return np.where((values > 0) & (values < np.inf), values, np.nan)


def _effect(column: _Columns) -> tuple[Floats, Floats]:
    beta, standard_error = (
        column.finite("beta"),
        _positive(column.within("standard_error", 0, np.inf)),
    )
    if "odds_ratio" in column.names:
        beta = _first(beta, np.log(_positive(column.within("odds_ratio", 0, np.inf))))
    if "ci_lower" in column.names:
        lower, upper = column.finite("ci_lower"), column.finite("ci_upper")
        # The interval is of the odds ratio if that is what it surrounds.
        of_ratio = (lower > 0) & (
            np.abs(np.log(lower * upper) / 2 - beta) < np.abs((lower + upper) / 2 - beta)
        )
        width = np.where(of_ratio, np.log(upper / lower), upper - lower)
        standard_error = _first(standard_error, _positive(width / (2 * Z_95)))
    return beta, standard_error


def _neg_log10_p(column: _Columns) -> Floats:
    p = column.within("p_value", 0, 1)
    from_p = np.abs(np.log10(p))
    tiny = np.flatnonzero(p < SMALLEST_P)
    if len(tiny):
        spelled = column.table.take(tiny).spelled_plainly(column.names["p_value"])
        from_p[tiny] = [_neg_log10_of_text(cell) for cell in to_numpy(spelled)]
    # METAL writes log10 p, where others write its negative.
    return _first(np.abs(column.finite("neg_log_10_p_value")), from_p)


def _neg_log10_of_text(cell: str) -> float:
    digits, _, exponent = cell.lower().partition("e")
    return -float(np.log10(abs(float(digits)))) - float(exponent or 0)


def _variants(table: Table, dialect: Dialect) -> Variants:
    roles = ("variant_id", "chromosome", "base_pair_location", "other_allele", "effect_allele")
    variants = VariantColumns(*map(dialect.columns.get, roles)).read(table)
    first, second = variants.ref, variants.alt
    if dialect.site_alleles:
        ref, alt = (pc.ascii_upper(table.labels(name)) for name in dialect.site_alleles)
        tests_ref = pc.equal(variants.alt, ref).fill_null(False)
        variants = replace(variants, ref=pc.if_else(tests_ref, alt, ref))
        first, second = ref, pc.if_else(tests_ref, alt, variants.alt)
    if variants.id.null_count:
        place = join(
            ":", variants.chromosome, pa.array(variants.position, mask=variants.position <= 0)
        )
        variants = replace(
            variants, id=pc.coalesce(variants.id, join(":", place, first, second), place)
        )
    return variants
