"""bhgen simulate genepath"""

import numpy as np

from bhgen_cli.cli.run import Run
from bhgen_cli.cli.simulate.files import FormatOptions, write_config, write_genotypes
from bhgen_cli.parallel import seeded
from bhgen_cli.simulate.genepath import StudyOptions, simulate
from bhgen_cli.simulate.genotypes import made_up_variants, sample_ids


def command(run: Run, options: StudyOptions, files: FormatOptions) -> None:
    """Writes a matched study of SNPs in genes in pathways.

    --preset paper gives the sizes of the thesis's study.

    Example: bhgen simulate genepath --out sim
    """
    study = simulate(options, seeded(run.seed, "genepath"))
    prior = study.prior
    ids, variants = sample_ids(len(study.is_case)), made_up_variants(options.variants)
    slots = {"variant_id": variants.id, "gene": [f"GENE{g + 1}" for g in prior.gene]}
    covariates = {f"covar{k + 1}": column for k, column in enumerate(study.covariates.T)}
    people = {
        "IID": ids,
        "status": study.is_case.astype(np.int64),
        "set": study.stratum + 1,
        "offset": study.offset,
    }
    config: dict[str, object] = {
        **write_genotypes(run, files.format, ids, variants, [study.genotypes]),
        "pheno": run.write_table("pheno", {**people, **covariates}),
        "pheno-name": "status",
        "strata": "set",
        "offset": "offset",
        "genes": run.write_table("genes", slots),
        "model": options.model,
    }
    if covariates:
        config["covar-name"] = list(covariates)
    if options.pathways:
        pathway, gene = np.nonzero(prior.member.T)
        members = {
            "gene": [f"GENE{g + 1}" for g in gene],
            "pathway": [f"PATHWAY{k + 1}" for k in pathway],
        }
        config["pathways"] = run.write_table("pathways", members)
        config["pathway-terms"] = [f"PATHWAY{k + 1}" for k in prior.terms]
    effect = study.effect[prior.gene]
    truth = {"sign": study.sign, "gene_effect": effect, "beta": study.sign * effect}
    run.write_table("truth", {**slots, **truth})
    write_config(run, config)
