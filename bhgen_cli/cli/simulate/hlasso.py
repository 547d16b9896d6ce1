"""bhgen simulate hlasso"""

from pathlib import Path

from bhgen_cli.cli.run import Run
from bhgen_cli.cli.simulate.files import FormatOptions, write_config, write_genotypes
from bhgen_cli.parallel import seeded
from bhgen_cli.simulate.genotypes import made_up_variants, sample_ids
from bhgen_cli.simulate.hlasso import SimulatedStudy, StudyOptions


def command(run: Run, options: StudyOptions, files: FormatOptions) -> None:
    """Writes a study in which annotations set the size of each variant's effect.

    Example: bhgen simulate hlasso --out sim
    """
    study = SimulatedStudy(options, seeded(run.seed, "hlasso"))
    ids, variants = sample_ids(options.samples), made_up_variants(options.variants)
    config: dict[str, Path] = {
        **write_genotypes(run, files.format, ids, variants, study.genotypes()),
        "pheno": run.write_table("pheno", {"IID": ids, "trait": study.trait()}),
    }
    if options.annotation_effects:
        columns = {f"annot{k + 1}": column for k, column in enumerate(study.annotations.T)}
        config["annot"] = run.write_table("annot", {"variant_id": variants.id, **columns})
    truth = {"variant_id": variants.id, "beta": study.effects, "penalty": 1 / study.scales}
    run.write_table("truth", truth)
    write_config(run, config)
