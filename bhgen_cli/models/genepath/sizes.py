"""The prior and posterior of the numbers of SNPs and of genes that are associated."""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.mcmc.chains import batch_error
from bhgen_cli.models.genepath.chain import Averages
from bhgen_cli.models.genepath.prior import Prior
from bhgen_cli.models.sets import SetEvidence
from bhgen_cli.models.special import LN10, logit

# The table of SNPs ends where both distributions have less than this left.
_NEGLIGIBLE = 1e-15
# A size has a Bayes factor only if the error of its log odds is below this.
_LARGEST_ERROR = 0.3


@dataclass(frozen=True)
class ModelSizes:
    """For sizes from 0. A size that the chains visited too seldom has a NaN Bayes factor."""

    level: str
    prior_prob: Floats
    post_prob: Floats
    log10_bf: Floats


def model_sizes(
    prior: Prior, batches: Averages, study: SetEvidence
) -> tuple[ModelSizes, ModelSizes]:
    # Model 1 bounds the tail of model 2, which only switches genes off.
    always_on = Prior(prior.gene, prior.variant, prior.member, prior.terms, 1, prior.phi)
    likely = always_on.snp_counts(len(prior.gene) + 1) > _NEGLIGIBLE
    length = 1 + int(np.flatnonzero(likely | batches.snp_count.any(axis=(0, 1)))[-1])
    return (
        _sizes("variant", prior.snp_counts(length), batches.snp_count[..., :length], study),
        _sizes("gene", prior.gene_counts(), batches.gene_count, study),
    )


def _sizes(level: str, prior: Floats, visits: Floats, study: SetEvidence) -> ModelSizes:
    """Size 0 is the null of the whole study, which is measured better than by its visits."""
    seen = visits.mean(axis=(0, 1))
    measured = batch_error(visits) < _LARGEST_ERROR * seen * (1 - seen)
    prior = _with_null(prior, float(study.log_prior_null[0]))
    posterior = _with_null(seen, float(study.log_post_null[0]))
    measured &= (prior > 0) & (posterior < 1)
    log10_bf = np.full(len(prior), np.nan)
    log10_bf[measured] = (logit(posterior[measured]) - logit(prior[measured])) / LN10
    log10_bf[0] = -study.log10_bf[0]
    if len(prior) == 2:
        log10_bf[1] = study.log10_bf[0]
    return ModelSizes(level, prior, posterior, log10_bf)


def _with_null(distribution: Floats, log_null: float) -> Floats:
    others = distribution[1:] / max(distribution[1:].sum(), 1e-300)
    return np.concatenate([[np.exp(log_null)], -np.expm1(log_null) * others])
