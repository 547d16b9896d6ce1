"""bhgen simulate mixprior"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from bhgen_cli.arrays import Columns, Floats
from bhgen_cli.cli.run import Run
from bhgen_cli.cli.simulate.files import FormatOptions, write_config, write_genotypes
from bhgen_cli.errors import UsageError
from bhgen_cli.models.special import neg_log10_p_from_z
from bhgen_cli.options import option
from bhgen_cli.resources import require_memory
from bhgen_cli.simulate.genotypes import made_up_variants, sample_ids
from bhgen_cli.simulate.mixprior import Scenario, SimulatedStudy
from bhgen_cli.variants import Variants

_CHROMOSOMES = 4


@dataclass(frozen=True)
class StudyOptions:
    """Simulated study"""

    samples: int = option(2000, "People.", at_least=4)
    variants: int = option(5000, "Variants.", at_least=1)
    causal: int | None = option(None, "Variants with an effect. Default: 3%.", at_least=0)
    trait_type: Literal["binary", "quantitative"] = option("binary", "Kind of trait.")
    case_share: float = option(0.5, "Share of cases.", above=0, below=1)
    covariates: int = option(0, "Covariates that affect the trait.", at_least=0, at_most=1000)
    min_maf: float = option(0.05, "Lowest allele frequency.", above=0, at_most=0.5)
    ld: float = option(0.0, "Correlation of neighbouring null variants.", at_least=0, below=1)
    missing: float = option(0.0, "Share of missing calls.", at_least=0, below=1)
    prior: Literal["gwas", "linkage", "none"] = option("gwas", "Kind of earlier study.")
    prior_samples: int = option(4000, "People in the earlier GWAS.", at_least=1)
    useless_prior: bool = option(False, "Make the earlier study pure noise.")
    sumstats: bool = option(False, "Write summary statistics in place of genotypes.")


def command(run: Run, options: StudyOptions, files: FormatOptions) -> None:
    """A GWAS with known effects, and an earlier GWAS or linkage scan of the same trait.

    Example: bhgen simulate mixprior --out sim
    """
    causal = round(0.03 * options.variants) if options.causal is None else options.causal
    if causal > options.variants:
        raise UsageError(f"--causal {causal} is more than --variants {options.variants}.")
    size = 300 * options.variants + (200 + 16 * options.covariates) * options.samples
    require_memory(size, "This simulation", "Lower --variants or --samples.")
    study = SimulatedStudy(
        Scenario(
            options.samples,
            options.variants,
            causal,
            options.covariates,
            options.case_share if options.trait_type == "binary" else None,
            options.min_maf,
            options.missing,
            linked=options.prior == "linkage",
            seed=run.seed,
            ld=options.ld,
        )
    )
    variants = made_up_variants(options.variants, _CHROMOSOMES)
    config: dict[str, object] = {}
    if options.sumstats:
        estimates = study.estimates(options.samples, "summary")
        table = _summary(variants, study.frequency, options.samples, *estimates)
        config |= {"sumstats": run.write_table("sumstats", table), "trait_type": options.trait_type}
    else:
        config |= _write_individuals(run, study, variants, files)
    config |= _write_earlier_study(run, study, variants, options)
    truth = {"variant_id": variants.id, "causal": (study.beta != 0).astype(int), "beta": study.beta}
    run.write_table("truth", truth)
    write_config(run, config)


def _write_individuals(
    run: Run, study: SimulatedStudy, variants: Variants, files: FormatOptions
) -> dict[str, Path]:
    ids = sample_ids(len(study.trait))
    config = write_genotypes(run, files.format, ids, variants, study.blocks())
    config["pheno"] = run.write_table("pheno", {"IID": ids, "trait": study.trait})
    if covariates := {f"covariate{j + 1}": v.copy() for j, v in enumerate(study.covariates.T)}:
        config["covar"] = run.write_table("covar", {"IID": ids, **covariates})
    return config


def _write_earlier_study(
    run: Run, study: SimulatedStudy, variants: Variants, options: StudyOptions
) -> dict[str, Path]:
    if options.prior == "gwas":
        estimates = study.estimates(options.prior_samples, "earlier", not options.useless_prior)
        table = _summary(variants, study.frequency, options.prior_samples, *estimates)
        return {"prior_gwas": run.write_table("prior", table)}
    if options.prior == "linkage":
        rows, lod = study.linkage(not options.useless_prior)
        markers = variants.take(rows)
        scan = {"chromosome": markers.chromosome, "base_pair_location": markers.position}
        return {"linkage": run.write_table("linkage", scan | {"lod": lod})}
    return {}


def _summary(variants: Variants, frequency: Floats, n: int, beta: Floats, error: Floats) -> Columns:
    return variants.columns(frequency, np.full(len(variants), n)) | {
        "beta": beta,
        "standard_error": error,
        "neg_log_10_p_value": neg_log10_p_from_z(beta / error),
    }
