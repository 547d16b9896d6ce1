"""Evidence for sets of variants: genes, pathways, annotations and the whole study.

A set is null when none of its variants has an effect. Everything here starts from the natural log
of that probability, which keeps its precision both for a certain set (-700) and a hopeless one
(-1e-30).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Columns, Floats, Ints, Text
from bhgen_cli.models.evidence import BayesFactors, Level, posterior_fdr

_TINY = float(np.finfo(np.float64).tiny)


def log_complement(log_p: Floats) -> Floats:
    """log(1 - p) from log(p), finite for every p."""
    log_p = np.minimum(log_p, -_TINY)
    near_one = np.log(-np.expm1(log_p))
    near_zero = np.log1p(-np.exp(np.minimum(log_p, -0.5)))
    return np.where(log_p > -0.5, near_one, near_zero)


def log_odds(log_null: Floats) -> Floats:
    """The log odds of association."""
    return log_complement(log_null) - log_null


@dataclass(frozen=True)
class SetEvidence:
    """Log probabilities that each set is null, with every hyperparameter integrated out."""

    log_prior_null: Floats
    log_post_null: Floats

    @property
    def prior_prob(self) -> Floats:
        return -np.expm1(self.log_prior_null)

    @property
    def post_prob(self) -> Floats:
        return -np.expm1(self.log_post_null)

    @property
    def log10_bf(self) -> Floats:
        log_bf: Floats = log_odds(self.log_post_null) - log_odds(self.log_prior_null)
        return log_bf / float(np.log(10))

    def take(self, index: Ints | slice) -> SetEvidence:
        return SetEvidence(self.log_prior_null[index], self.log_post_null[index])

    def bayes_factors(self, level: Level, ids: Sequence[str] | Text) -> BayesFactors:
        return BayesFactors(level, ids, self.log10_bf, self.prior_prob, self.post_prob)


@dataclass(frozen=True)
class GeneResults:
    """One value a gene. `post_mean` and `post_sd` describe its effect, if it is associated."""

    names: Sequence[str] | Text
    n_variants: Ints
    evidence: SetEvidence
    log10_bf_mcse: Floats
    post_mean: Floats
    post_sd: Floats
    post_n_included: Floats
    top_variant: Sequence[str] | Text

    def columns(self) -> Columns:
        """The table `genes.tsv`."""
        return {
            "gene": self.names,
            "n_variants": self.n_variants,
            "prior_prob": self.evidence.prior_prob,
            "post_prob": self.evidence.post_prob,
            "log10_bf": self.evidence.log10_bf,
            "log10_bf_mcse": self.log10_bf_mcse,
            "fdr": posterior_fdr(np.exp(self.evidence.log_post_null)),
            "post_mean": self.post_mean,
            "post_sd": self.post_sd,
            "post_n_included": self.post_n_included,
            "top_variant": self.top_variant,
        }


def top_rows(gene: Ints, score: Floats) -> Ints:
    """The row with the highest score in each gene, by gene index. Ties go to the earlier row."""
    order = np.lexsort((-score, gene))
    return order[np.unique(gene[order], return_index=True)[1]]
