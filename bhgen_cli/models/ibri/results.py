"""What a fit reports for its genes and rows, whichever way it was computed."""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.models.ibri.problem import FLOOR, Within
from bhgen_cli.models.sets import SetEvidence, log_complement, log_odds
from bhgen_cli.models.special import LN10


@dataclass(frozen=True)
class Findings:
    """`gene` gives each row's gene; `row_prior` is its prior probability of inclusion."""

    gene: Ints
    genes: SetEvidence
    log10_bf_mcse: Floats
    within: Within
    row_prior: Floats
    # The plain score test of each row at the null.
    score: Floats
    information: Floats

    @property
    def risk(self) -> Floats:
        return self.genes.post_prob[self.gene] * self.within.risk

    @property
    def protective(self) -> Floats:
        return self.genes.post_prob[self.gene] * self.within.protective

    @property
    def rows(self) -> SetEvidence:
        gene_null = self.genes.log_post_null[self.gene]
        post = np.clip(self.risk + self.protective, FLOOR, 0.75)
        of_strong = np.logaddexp(gene_null, log_complement(gene_null) + self.within.log_zero)
        log_null = np.where(
            self._is_alone, gene_null, np.where(post < 0.5, np.log1p(-post), of_strong)
        )
        return SetEvidence(np.log1p(-self.row_prior), log_null)

    @property
    def log10_bf_within_gene(self) -> Floats:
        included = np.log(np.maximum(self.within.risk + self.within.protective, FLOOR))
        prior = np.log(self.row_prior / self.genes.prior_prob[self.gene])
        log_bf = included - self.within.log_zero + log_odds(prior)
        return np.where(self._is_alone, np.nan, log_bf / LN10)

    @property
    def n_included(self) -> Floats:
        return np.bincount(self.gene, self.risk + self.protective).astype(np.float64)

    @property
    def _is_alone(self) -> Bools:
        return np.equal(np.bincount(self.gene)[self.gene], 1)


def log_null_from_odds(log_odds_: Floats) -> Floats:
    return -np.logaddexp(0, log_odds_)
