"""`bhgen simulate brsvd`."""

from bhgen_cli.cli.run import Run
from bhgen_cli.cli.simulate.files import FormatOptions, write_config, write_genotypes
from bhgen_cli.parallel import seeded
from bhgen_cli.simulate.brsvd import SimulatedStudy, StudyOptions
from bhgen_cli.simulate.genotypes import made_up_variants, sample_ids


def command(run: Run, options: StudyOptions, files: FormatOptions) -> None:
    """A polygenic trait with a few larger effects, in unrelated people or in sibships.

    Example: bhgen simulate brsvd --out study && bhgen brsvd --config study.toml
    """
    study = SimulatedStudy(options, seeded(run.seed, "simulate brsvd"))
    ids, variants = (
        sample_ids(options.samples),
        made_up_variants(options.variants, options.chromosomes),
    )
    config: dict[str, object] = {
        **write_genotypes(run, files.format, ids, variants, study.genotypes())
    }
    covariates = {f"covariate{k + 1}": values for k, values in enumerate(study.covariates)}
    config["pheno"] = run.write_table("pheno", {"IID": ids, "trait": study.trait(), **covariates})
    config["pheno-name"] = "trait"
    if covariates:
        config["covar-name"] = list(covariates)
    run.write_table(
        "truth",
        {"variant_id": variants.id, "beta": study.effects, "large": study.large.astype(int)},
    )
    write_config(run, config)
