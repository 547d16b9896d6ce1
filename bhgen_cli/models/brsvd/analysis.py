"""The second pass over the genotypes: each variant's tests and posterior."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.brsvd.association import Association, Scores, test_for
from bhgen_cli.models.brsvd.decomposition import Decomposition
from bhgen_cli.models.brsvd.effects import effects_given_scale
from bhgen_cli.models.brsvd.fit import Fit, constant, fit_at, learn_heritability, residual_variance
from bhgen_cli.models.brsvd.genome import Genome
from bhgen_cli.models.brsvd.gibbs import SampledPosterior
from bhgen_cli.models.brsvd.heritability import Heritability, prior_scale
from bhgen_cli.models.brsvd.kinship import Forms, Kinship, Trait
from bhgen_cli.models.brsvd.options import BrsvdOptions
from bhgen_cli.models.brsvd.permutation import ClosedForm, Shuffled
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.models.panels import Panel
from bhgen_cli.parallel import ordered_map
from bhgen_cli.variants import Variants

# Covariates that leave less than this share of a variant's variance determine it.
_DETERMINED = 1e-5


@dataclass(frozen=True)
class VariantResults:
    """Effects are for one copy of ALT. `z_error` is the relative error that probes leave in z."""

    variants: Variants
    frequency: Floats
    n_called: Ints
    z: Floats
    standard_error: Floats
    log10_bf: Floats
    p_perm: Floats
    post_mean: Floats
    post_sd: Floats
    z_error: Floats
    n_cases: Ints | None


class _Scorer:
    """One fit, ready for the panels in it or for those left out of it."""

    def __init__(self, fit: Fit, left_out: Sequence[Panel] = ()) -> None:
        kinship = fit.kinship
        self._forms, self._test = kinship.forms(fit.ridge, left_out), test_for(fit)
        self._scores = fit.scores[:, None].astype(kinship.dtype)
        self._basis = kinship.trait.basis.astype(kinship.dtype)

    def scores(self, panel: Panel) -> tuple[Scores, Forms]:
        forms, score = self._forms(panel), panel.times(self._scores)[:, 0].astype(np.float64)
        return Scores(score, forms.information, panel.adjusted_squares(self._basis)), forms

    def test(self, panel: Panel, scores: Scores) -> Association:
        testable = (scores.squares > _DETERMINED * panel.squares) & (scores.information > 0)
        return self._test(panel, Scores(*np.where(testable, scores, np.nan)))


class Analysis:
    """The fitted model. `sampled` is set by `sample`, for the MCMC engine."""

    def __init__(self, genome: Genome, trait: Trait, options: BrsvdOptions, seed: int) -> None:
        self._genome, self._trait, self._options, self._seed = genome, trait, options, seed
        kinship = genome.kinship(trait)
        self.heritability = learn_heritability(kinship)
        learned = prior_scale(self.heritability.plug_in, kinship.mean_diagonal)
        self.fit = fit_at(kinship, options.prior_scale or learned)
        self.sampled: SampledPosterior | None = None

    def sample(self, sampling: Sampling) -> SampledPosterior:
        assert isinstance(self.fit.kinship, Decomposition)
        fixed = self.fit.h2 if self._options.prior_scale else None
        self.sampled = SampledPosterior(self.fit.kinship, fixed, sampling)
        return self.sampled

    def parameters(self) -> list[Parameter]:
        """`prior_scale` is the m behind the effects: m has no finite posterior mean."""
        fit, t = self.fit, self.fit.kinship.mean_diagonal
        h2, centre = self.heritability.posterior(), fit.h2
        variance = residual_variance(fit, None if self._options.prior_scale else self.heritability)
        if self.sampled:
            h2, sampled_variance = self.sampled.samples.parameters()
            variance, centre = variance if self._trait.binary else sampled_variance, h2.mean
        if self._options.prior_scale:
            h2, centre = constant("h2", fit.h2), fit.h2
        mean, lower, upper = prior_scale(np.array([centre, h2.lower, h2.upper]), t)
        sd = h2.sd / ((1 - min(centre, h2.mean)) ** 2 * t)
        scale = Parameter("prior_scale", mean, sd, lower, upper, h2.ess, h2.r_hat)
        return [h2, variance, scale, self.heritability.maximum_likelihood()]

    def variants(self) -> Iterator[VariantResults]:
        genome, kinship = self._genome, self.fit.kinship
        rows = _Rows(self.fit, self.sampled, self._options.permutations, self._seed)
        if not self._options.loco:
            scale = self._options.prior_scale or _estimated_scale(kinship, self.heritability)
            tester = None if scale == self.fit.prior_scale else _Scorer(fit_at(kinship, scale))
            yield from ordered_map(partial(rows, tester=tester), genome.panels(), genome.threads)
            return
        for _, group in groupby(genome.panels(), key=lambda panel: panel.chromosome):
            panels = list(group)
            yield from ordered_map(
                partial(rows, tester=self._leaving_out(panels)), panels, genome.threads
            )

    def _leaving_out(self, panels: Sequence[Panel]) -> _Scorer:
        others = self._genome.kinship(self._trait, without=panels)
        scale = self._options.prior_scale or _estimated_scale(others, learn_heritability(others))
        return _Scorer(fit_at(others, scale), panels)


def _estimated_scale(kinship: Kinship, heritability: Heritability) -> float:
    """Tests always take REML's m, even if it is 0: any other shifts the variance of z from 1."""
    return prior_scale(heritability.estimate, kinship.mean_diagonal)


class _Rows:
    """Turns a panel into its rows. `tester` is the fit for the test, where that is another."""

    def __init__(
        self,
        fit: Fit,
        sampled: SampledPosterior | None,
        permutations: int | None,
        seed: int,
    ) -> None:
        kinship = fit.kinship
        self._fit, self._sampled, self._scorer = fit, sampled, _Scorer(fit)
        self._permutation = (
            Shuffled(kinship, fit.ridge, permutations, seed)
            if permutations
            else ClosedForm(kinship)
        )
        self._solved = kinship.solve_trait(fit.ridge)[:, None].astype(kinship.dtype)

    def __call__(self, panel: Panel, tester: _Scorer | None) -> VariantResults:
        trait = self._fit.kinship.trait
        scores, forms = self._scorer.scores(panel)
        test_scores, test_forms = tester.scores(panel) if tester else (scores, forms)
        test = (tester or self._scorer).test(panel, test_scores)
        # Only for a quantitative trait is the posterior mean itself linear in y.
        linear = panel.times(self._solved)[:, 0] if trait.binary else scores.score
        p_perm = self._permutation(panel, np.where(np.isnan(test.z), np.nan, linear), forms)
        if self._sampled:
            effects = self._sampled.effects(panel)
        else:
            effects = effects_given_scale(self._fit, panel, scores, forms.error)
        return VariantResults(
            panel.variants,
            panel.frequency,
            panel.minor.n_called,
            panel.sign * test.z,
            test.standard_error,
            test.log10_bf,
            p_perm,
            panel.sign * effects.mean,
            effects.sd,
            test_forms.error / 2,
            panel.minor.tally(trait.values > 0).called if trait.binary else None,
        )
