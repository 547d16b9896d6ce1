"""The two sources of mixprior's likelihoods: genotypes with a trait, or summary statistics."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.io.genotypes import GenotypeOptions
from bhgen_cli.io.mixprior.estimates import EstimateOptions, read_estimates
from bhgen_cli.io.parts import Shard
from bhgen_cli.io.study import Study, load_study
from bhgen_cli.io.traits import TraitOptions
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.models.mixprior.curves import Curves
from bhgen_cli.models.mixprior.likelihood import LinearNull, NullModel, null_model
from bhgen_cli.models.mixprior.scan import Scan
from bhgen_cli.resources import PROGRAM_BYTES, require_memory
from bhgen_cli.variants import Variants

_SEPARATED = 500
_BYTES_A_VARIANT = 550
_UNTESTABLE = "no information once covariates and missing calls are allowed for"


class ScanSource(Protocol):
    def variants(self) -> Variants:
        """Those that a scan would try, without fitting any."""

    def scan(self, prior: Curves, threads: int) -> Scan: ...

    def parameters(self) -> list[Parameter]:
        """Of the model with no variant."""


def open_scan(
    genotypes: GenotypeOptions,
    traits: TraitOptions,
    estimates: EstimateOptions,
    shard: Shard | None,
    ledger: Ledger,
) -> ScanSource:
    if estimates.sumstats is None:
        if not genotypes.given:
            raise UsageError("Give genotypes with --vcf, --bfile or --pfile, or give --sumstats.")
        return _Genotypes(load_study(genotypes, traits, ledger, shard=shard), ledger)
    individual = {
        "genotypes": genotypes.given or genotypes.dosage or genotypes.max_missing < 1,
        "--keep or --remove": genotypes.keep or genotypes.remove,
        "a trait or covariates": traits != TraitOptions(trait_type=traits.trait_type),
    }
    if given := [name for name, value in individual.items() if value]:
        raise UsageError(f"--sumstats replaces individual data, so it cannot take {given[0]}.")
    return _Summary(estimates.sumstats, estimates, traits, genotypes, shard, ledger)


def _require_room(variants: int) -> None:
    require_memory(
        PROGRAM_BYTES + _BYTES_A_VARIANT * variants,
        f"Fitting {variants:,} or more variants",
        "Give the job more, or choose fewer with --region or --min-maf.",
    )


class _Genotypes:
    def __init__(self, study: Study, ledger: Ledger) -> None:
        self.study, self.ledger = study, ledger
        _require_room(study.genotypes.size_hint or 0)
        self.null = null_model(study.design.matrix, study.trait, study.binary)
        if isinstance(self.null, LinearNull) and self.null.long_tail:
            ledger.info(
                f"{study.trait_name} has outliers or a long tail, so rare variants' errors are "
                "widened to suit. A transformed trait may give more power."
            )

    @cached_property
    def null_on_x(self) -> NullModel:
        return null_model(self.study.design_on_x.matrix, self.study.trait, self.study.binary)

    def variants(self) -> Variants:
        return Variants.concat([block.variants for block in self.study.genotypes.blocks()])

    def scan(self, prior: Curves, threads: int) -> Scan:
        parts, count = [], 0
        for part, dropped in self.study.genotypes.map(lambda b: self._test(b, prior), threads):
            parts.append(part)
            _require_room(count := count + len(part))
            self.ledger.drop("variant", dropped.id, _UNTESTABLE)
        if not parts:
            nothing = GenotypeBlock.from_counts(np.empty((0, len(self.study.trait)), np.int8))
            parts.append(self._test(nothing, prior)[0])
        if not sum(map(len, parts)) and not self.study.genotypes.shard:
            raise DataError(f"Every variant has {_UNTESTABLE}. Check the covariates.")
        return Scan.concat(parts, threads)

    def _test(self, block: GenotypeBlock, prior: Curves) -> tuple[Scan, Variants]:
        null = self.null_on_x if block.variants.on_x().any() else self.null
        fits = null.test(block, prior)
        kept = fits.testable
        ordinary = {
            "effect_allele_frequency": block.frequency[kept],
            "n": block.n_called[kept],
            "beta": fits.beta,
            "standard_error": fits.standard_error,
            "neg_log_10_p_value": fits.neg_log10_p,
        }
        if self.study.binary:
            cases = self.study.trait > 0
            ordinary["n_cases"] = np.full(len(block), np.count_nonzero(cases))
            if block.counts[:, 3].any():
                ordinary["n_cases"] -= block.missing_among(cases)
            ordinary |= {"n_cases": ordinary["n_cases"][kept], "firth": fits.firth.astype(np.int8)}
        variants = block.variants if kept.all() else block.variants.take(kept)
        scale = np.full(len(variants), null.scale)
        return Scan(variants, ordinary, [fits.curves], scale), block.variants.take(~kept)

    def parameters(self) -> list[Parameter]:
        design, fit = self.study.design, self.null.fit
        effects, errors = fit.coefficients[1:], np.sqrt(np.abs(np.diag(fit.covariance)))[1:]
        # A category that holds only cases, or only controls, has no finite effect.
        scales = np.where(errors > _SEPARATED * self.null.scale, np.nan, design.scales)
        effects, errors = effects / scales, errors / scales
        return list(map(Parameter.normal, design.names, effects, errors, strict=True))


class _Summary:
    def __init__(
        self,
        path: Path,
        options: EstimateOptions,
        traits: TraitOptions,
        filters: GenotypeOptions,
        shard: Shard | None,
        ledger: Ledger,
    ) -> None:
        own = Ledger(ledger.threads)
        self.estimates = read_estimates(path, options, traits.trait_type, filters, own)
        self.stats = self.estimates.stats
        if shard:
            self.stats = self.stats.take(shard.slice(len(self.stats)))
        _require_room(len(self.stats))
        if shard and shard.index > 1:
            # Every shard reads the whole file, so the first alone counts what the filters remove.
            own.counts = Counter(
                {k: n for k, n in own.counts.items() if not k.startswith("variants")}
            )
        ledger.absorb(own)

    def variants(self) -> Variants:
        return self.stats.variants

    def scan(self, prior: Curves, threads: int) -> Scan:
        stats, scale = self.stats, self.estimates.scale
        ordinary = {
            "effect_allele_frequency": stats.frequency,
            "n": stats.n,
            "beta": stats.beta,
            "standard_error": stats.standard_error,
            "neg_log_10_p_value": stats.neg_log10_p,
        }
        if self.estimates.binary:
            ordinary["n_cases"] = stats.n_cases
        curves = Curves.normal(stats.beta / scale, stats.standard_error / scale)
        return Scan(stats.variants, ordinary, [curves], np.full(len(stats), scale))

    def parameters(self) -> list[Parameter]:
        return []
