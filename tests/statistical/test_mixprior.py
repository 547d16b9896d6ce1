import numpy as np
import pytest

from validation.mixprior import discoveries, long_tail_rates, null_rates, posterior_coverage


@pytest.mark.parametrize("kind", ["gwas", "linkage"])
def test_an_earlier_study_helps_if_it_can_and_the_fdr_holds(kind):
    alone, helped, misled = discoveries(kind, replicates=4)
    assert helped.true > 1.15 * alone.true
    assert misled.true > 0.95 * alone.true
    for found in (alone, helped, misled):
        assert found.false_share < 0.1 + 2.5 * np.sqrt(0.09 / (found.true + found.false))


@pytest.mark.parametrize(("case_share", "covariates"), [(0.5, 0), (0.2, 3), (None, 3)])
def test_null_data_gives_uniform_p_values_and_few_large_bayes_factors(case_share, covariates):
    rates = null_rates(case_share, covariates, variants=20_000)
    assert rates["p < 0.05"] == pytest.approx(0.05, abs=0.005)
    assert rates["p < 0.001"] < 0.0018
    assert rates["BF > 10"] < 0.1
    assert rates["mean BF"] == pytest.approx(1, abs=0.2)


def test_level_holds_for_rare_variants_and_a_long_tailed_trait():
    rates = long_tail_rates(traits=10)
    assert 0.035 < rates["p < 0.05"] < 0.055
    assert rates["p < 0.001"] < 0.0015
    assert rates["mean BF"] < 1.5


def test_effects_drawn_from_the_prior_fall_in_their_intervals():
    assert posterior_coverage(variants=4000) == pytest.approx([0.025, 0.5, 0.975], abs=0.02)
