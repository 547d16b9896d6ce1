"""Summary statistics as estimates with standard errors, on a scale that a prior can refer to."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Bools, Floats
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.genotypes.filters import VariantFilter, VariantOptions
from bhgen_cli.io.sumstats import SumStats, read_sumstats
from bhgen_cli.ledger import Ledger
from bhgen_cli.options import option
from bhgen_cli.text import take

# In log odds, se · √(2f(1 − f)n) is 1 / √(φ(1 − φ)) for a share φ of cases. Most case-control
# studies fall in the first range, and the units of few quantitative traits do.
_USUAL_LOG_ODDS = (1.9, 3.4)
_MOST_LOG_ODDS = 15
# In the prior's unit. Past these a standard error is a fault, and its square may not be a double.
_ERROR_RANGE = (1e-12, 1e12)
_LARGEST_Z = 1e6


@dataclass(frozen=True)
class EstimateOptions:
    """Summary statistics, in place of genotypes"""

    sumstats: Path | None = option(None, "This study's association results.")
    sumstats_columns: tuple[str, ...] = option(
        (), "Its columns, if the dialect is not known.", metavar="ROLE=COLUMN,..."
    )
    trait_sd: float | None = option(
        None,
        "A quantitative trait's standard deviation, in the unit of the betas. "
        "Default: from se, n and frequency.",
        above=0,
    )

    def __post_init__(self) -> None:
        if (self.sumstats_columns or self.trait_sd) and not self.sumstats:
            raise UsageError("--sumstats-columns and --trait-sd need --sumstats.")


@dataclass(frozen=True)
class Estimates:
    """Every row has a beta and a standard error. `scale` is 1 for log odds, or the trait's sd."""

    stats: SumStats
    scale: float
    binary: bool


def read_estimates(
    path: Path, options: EstimateOptions, trait_type: str, filters: VariantOptions, ledger: Ledger
) -> Estimates:
    stats = read_sumstats(path, options.sumstats_columns, ledger)
    binary = _is_binary(stats, options, trait_type)
    if np.isnan(stats.beta + stats.standard_error).all():
        scale = options.trait_sd or 1.0
        binary = bool(binary) and not np.isnan(stats.n_cases).all()
        stats = _from_z(path, stats, binary, scale, ledger)
    else:
        sd = None if binary else options.trait_sd or _trait_sd(path, stats, binary, ledger)
        scale, binary = sd or 1.0, sd is None
    variant_filter = VariantFilter(filters, ledger)
    stats = stats.take(variant_filter.keep(stats.variants))
    stats = stats.take(variant_filter.keep_frequency(stats.variants, stats.minor_frequency))
    usable = _usable(stats, scale)
    ledger.drop("variant", take(stats.variants.id, ~usable), "no usable beta and standard error")
    if not usable.any():
        raise variant_filter.nothing_left(path, ledger)
    return Estimates(stats.take(usable), scale, binary)


def _is_binary(stats: SumStats, options: EstimateOptions, trait_type: str) -> bool | None:
    if options.trait_sd and trait_type == "binary":
        raise UsageError("--trait-sd is for a quantitative trait: log odds ratios have no unit.")
    if trait_type != "auto" or options.trait_sd:
        return trait_type == "binary"
    return stats.binary


def _usable(stats: SumStats, scale: float) -> Bools:
    error = stats.standard_error / scale
    within: Bools = (error > _ERROR_RANGE[0]) & (error < _ERROR_RANGE[1])
    return within & (np.abs(stats.beta) < _LARGEST_Z * stats.standard_error)


def _information(stats: SumStats) -> Floats:
    """2f(1 − f)n, which is 1 / se² for a trait of unit variance."""
    information = 2 * stats.minor_frequency * (1 - stats.minor_frequency) * stats.n
    return np.where(information > 0, information, np.nan)


def _from_z(path: Path, stats: SumStats, binary: bool, scale: float, ledger: Ledger) -> SumStats:
    if not np.nan_to_num(stats.z).any():
        raise DataError(
            f"{path} has no effect sizes with a sign. It needs beta or odds_ratio with "
            "standard_error, or a signed z with n and a frequency; see --sumstats-columns."
        )
    information = _information(stats)
    if np.isnan(information).all():
        raise DataError(
            f"{path} has z but no standard errors, which then need n and an allele frequency. "
            "Add those columns, or name them with --sumstats-columns."
        )
    if binary:
        cases = stats.n_cases / np.where(stats.n > 0, stats.n, np.nan)
        information *= np.where((cases > 0) & (cases < 1), cases * (1 - cases), np.nan)
        ledger.info("Log odds ratios are derived from z, the frequency, n and the cases.")
    else:
        ledger.info("Effects in standard deviations are derived from z, the frequency and n.")
    standard_error = scale / np.sqrt(information)
    return replace(stats, beta=stats.z * standard_error, standard_error=standard_error)


def _trait_sd(path: Path, stats: SumStats, binary: bool | None, ledger: Ledger) -> float | None:
    """None if the betas are taken as log odds ratios."""
    implied = stats.standard_error * np.sqrt(_information(stats))
    if np.isnan(implied).all():
        if binary is False:
            raise DataError(
                f"{path} lacks n or allele frequencies, so the unit of its betas is unknown. "
                "Give the trait's standard deviation with --trait-sd."
            )
        ledger.warn(
            f"{path} does not show the trait's type or unit, so its betas are taken as log odds "
            "ratios. Confirm with --trait-type binary, or give --trait-sd."
        )
        return None
    sd = float(np.nanmedian(implied))
    if binary is None and _USUAL_LOG_ODDS[0] < sd < _USUAL_LOG_ODDS[1]:
        ledger.warn(
            f"{path} does not show the trait's type. Its errors are those of log odds ratios, and "
            "it is read so. For a quantitative trait, add --trait-type quantitative."
        )
        return None
    ledger.info(f"The trait is quantitative, with a standard deviation of {sd:.4g} by its errors.")
    if binary is None and _USUAL_LOG_ODDS[1] <= sd < _MOST_LOG_ODDS:
        ledger.warn(
            f"{path} does not show the trait's type. If its betas are log odds ratios from a study "
            "with few cases, add --trait-type binary."
        )
    return sd
