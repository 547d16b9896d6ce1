"""quantile-rank finds more than p-values do, and its evidence holds on null data."""

import numpy as np
import pytest

from bhgen_cli.ledger import Ledger
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.evidence import posterior_fdr
from bhgen_cli.models.quantile_rank.analysis import ModelOptions, rank, region_annotations
from bhgen_cli.models.quantile_rank.regions import by_blocks
from bhgen_cli.models.special import expit
from validation.quantile_rank import draw_study, false_discovery_rate, gains


def test_informative_annotations_bring_causal_variants_into_the_top_20():
    assert gains(30, 3, 5, 0.8, ["quantile"])["quantile"] >= 3.2
    assert gains(30, 2, 5, 0.8, ["two-groups"])["two-groups"] >= 6.5


def test_useless_annotations_cost_little_except_to_the_filter():
    gained = gains(30, 3, 5, 0.5)
    assert gained.pop("filter") < -5
    assert min(gained.values()) >= -0.8


@pytest.mark.parametrize("causal_share", [0, 0.02])
def test_the_fdr_of_two_groups_holds(causal_share):
    rate, error = false_discovery_rate(40, 0.1, variants=2000, causal_share=causal_share)
    assert rate <= 0.1 + 2 * error


@pytest.mark.parametrize("model", ["quantile", "two-groups", "linear"])
def test_bayes_factors_of_null_variants_are_calibrated(model):
    causal, statistic, known = draw_study(np.random.default_rng(1), variants=100_000)
    factors = 10 ** rank(statistic, known, ModelOptions(model)).log10_bf[~causal]
    bounded = np.minimum(factors, 150)  # the mean of the factors themselves is too noisy to test
    assert bounded.mean() < 1 + 3 * bounded.std() / len(bounded) ** 0.5
    for k in (3, 20, 150):
        assert np.mean(factors > k) <= 1 / k


def test_the_size_of_a_region_passes_for_signal_only_in_the_papers_model():
    rng = np.random.default_rng(2)
    block = np.repeat(np.arange(3000), rng.geometric(0.05, 3000))
    statistic = np.abs(rng.standard_normal(len(block)))
    regions = by_blocks(statistic, np.arange(len(block)), block)
    track = Annotations.of(["track"], rng.random((len(block), 1)) < 0.04)
    data = statistic[regions.leads], region_annotations(track, regions, Ledger())
    for size, misled in [("adjust", False), ("ignore", True)]:
        quantile, groups = (
            rank(*data, ModelOptions(model, region_size=size), regions)
            for model in ("quantile", "two-groups")
        )
        (effect,) = (p for p in quantile.parameters if p.name == "track[0.9]")
        assert (abs(effect.mean) > 2 * effect.sd) == misled
        assert (np.mean(10**quantile.log10_bf) > 1.5) == misled
        assert (posterior_fdr(expit(-groups.score)) < 0.1).any() == misled
