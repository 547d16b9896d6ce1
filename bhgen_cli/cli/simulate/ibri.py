"""bhgen simulate ibri"""

import numpy as np

from bhgen_cli.cli.run import Run
from bhgen_cli.cli.simulate.files import FormatOptions, write_config, write_genotypes
from bhgen_cli.simulate.genotypes import made_up_variants, sample_ids
from bhgen_cli.simulate.ibri import SimulatedStudy, StudyOptions
from bhgen_cli.text import take, text

_MOST_JOINT_GENES = 200


def command(run: Run, options: StudyOptions, files: FormatOptions) -> None:
    """Writes a sequencing study in which a few genes hold rare causal variants.

    Example: bhgen simulate ibri --out sim
    """
    study, ids = SimulatedStudy(options, run.seed), sample_ids(options.samples)
    variants = made_up_variants(study.effects.size)
    names = text(f"GENE{g + 1}" for g in range(options.n_genes))
    gene = np.repeat(np.arange(options.n_genes), options.variants_per_gene)
    keys = {"variant_id": variants.id, "gene": take(names, gene)}
    config: dict[str, object] = {
        **write_genotypes(run, files.format, ids, variants, study.genotypes()),
        "pheno": run.write_table("pheno", {"IID": ids, "trait": study.trait(), "age": study.age}),
        "covar_name": "age",
        "genes": run.write_table("genes", keys),
    }
    if options.enrichment > 1:
        damaging = study.damaging.ravel().astype(np.int64)
        config["annot"] = run.write_table(
            "annot", {"variant_id": variants.id, "damaging": damaging}
        )
    if options.max_frequency > 0.03:
        config["max_maf"] = 0.5
    if options.scan or options.n_genes > _MOST_JOINT_GENES:
        config["scan"] = True
    architecture = take(text(study.architecture), gene)
    run.write_table("truth", {**keys, "beta": study.effects.ravel(), "architecture": architecture})
    if len(study.causal):
        listed = ", ".join(f"GENE{g + 1} ({study.architecture[g]})" for g in study.causal[:10])
        run.info(f"Causal genes: {listed}{', ...' * (len(study.causal) > 10)}.")
    write_config(run, config)
