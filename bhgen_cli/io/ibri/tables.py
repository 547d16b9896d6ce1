"""The rows of the risk index's tables. Each stands alone, so that shards' rows can be joined."""

import numpy as np
import pyarrow as pa

from bhgen_cli.arrays import Array, Columns, Floats
from bhgen_cli.io.ibri.inputs import Inputs
from bhgen_cli.models.ibri.results import Findings
from bhgen_cli.models.ibri.scan import ScanFit
from bhgen_cli.models.sets import SetEvidence, top_rows
from bhgen_cli.text import take, text

STUDY = "all"
# Below this information, about 20 carriers, the score test is too lumpy to show inflation.
_LEAST_INFORMATION = 5


def variants(inputs: Inputs, findings: Findings) -> Columns:
    """With `order` to sort by, and the score test's `z`."""
    data, rows = inputs.data, findings.rows
    frequency, called, cases, controls = inputs.genotypes.tallies[data.column].T
    minor = inputs.genotypes.variants.take(data.column).with_swapped_alleles(frequency > 0.5)
    information = findings.information * (1 if data.trait.binary else 0.25)
    tested = information > _LEAST_INFORMATION
    return minor.columns(np.minimum(frequency, 1 - frequency), called.astype(np.int64)) | {
        "gene": take(text(data.genes), data.gene),
        "case_carriers": _counts(cases),
        "control_carriers": _counts(controls),
        "prior_prob": findings.row_prior,
        "post_prob": rows.post_prob,
        "pp_risk": findings.risk,
        "pp_protective": findings.protective,
        "log10_bf": rows.log10_bf,
        "log10_bf_within_gene": findings.log10_bf_within_gene,
        "z": findings.score / np.sqrt(np.where(tested, findings.information, np.nan)),
        "order": inputs.order,
    }


def _counts(values: Floats) -> pa.Array:
    return pa.array(np.nan_to_num(values).astype(np.int64), mask=np.isnan(values))


def genes(inputs: Inputs, findings: Findings) -> Columns:
    data = inputs.data
    top = data.column[top_rows(data.gene, -findings.within.log_zero)]
    return {
        "gene": text(data.genes),
        "n_variants": data.sizes,
        "log_prior_null": findings.genes.log_prior_null,
        "log_post_null": findings.genes.log_post_null,
        "log10_bf_mcse": findings.log10_bf_mcse,
        "post_mean": findings.within.load_mean,
        "post_sd": findings.within.load_sd,
        "post_n_included": findings.n_included,
        "top_variant": take(inputs.genotypes.variants.id, top),
    }


def set_labels(inputs: Inputs) -> list[tuple[str, str]]:
    """The level and id of each set."""
    features = inputs.data.features
    return [
        ("global", STUDY),
        *(("pathway", name) for name in features.pathway_names),
        *(("annotation", name) for name in features.set_names),
    ]


def sets(index: Array, evidence: SetEvidence) -> Columns:
    """Independent parts of the sets: the log probabilities of a set's parts add up to its own."""
    return {
        "set": index,
        "log_prior_null": evidence.log_prior_null,
        "log_post_null": evidence.log_post_null,
    }


def scanned_sets(inputs: Inputs, fit: ScanFit) -> Columns:
    """One part for each gene in each set."""
    whole = np.column_stack(
        [np.ones(len(inputs.data.genes), np.bool_), inputs.data.features.pathways]
    )
    gene, index = np.nonzero(whole)
    parts, marked = fit.findings.genes.take(gene), fit.annotations
    has = marked.log_prior_null < 0
    return sets(
        np.append(index, whole.shape[1] + np.nonzero(has)[1]),
        SetEvidence(
            np.append(parts.log_prior_null, marked.log_prior_null[has]),
            np.append(parts.log_post_null, marked.log_post_null[has]),
        ),
    )


def models(inputs: Inputs, gammas: Array, probabilities: Floats) -> Columns:
    data = inputs.data
    ids = take(inputs.genotypes.variants.id, data.column).to_pylist()
    names, terms = [], []
    for gamma in gammas:
        rows = sorted(np.flatnonzero(gamma), key=lambda v: (data.gene[v], data.column[v]))
        names.append(",".join(dict.fromkeys(data.genes[data.gene[v]] for v in rows)) or None)
        terms.append(",".join(ids[v] + ("(+)" if gamma[v] > 0 else "(-)") for v in rows) or None)
    return {
        "rank": np.arange(1, len(gammas) + 1),
        "post_prob": probabilities,
        "n_included": np.count_nonzero(gammas, axis=1),
        "genes": text(names),
        "variants": text(terms),
    }
