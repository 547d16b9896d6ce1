import numpy as np
import pytest

from tests.hlasso_studies import gaps, simulated


@pytest.mark.parametrize("ld", [0.0, 0.97])
def test_annotation_effects_are_recovered_with_few_people(ld):
    fits = [
        simulated(k, samples=100, variants=1000, ld=ld, log_effect_scale=-1).fit()
        for k in range(12)
    ]
    real, null = ([fit.parameters[k] for fit in fits] for k in (1, 2))
    assert 0.75 < np.mean([p.mean for p in real]) < 1.35
    assert abs(np.mean([p.mean for p in null])) < 0.25
    assert (
        np.mean([p.lower < 1 < p.upper for p in real] + [p.lower < 0 < p.upper for p in null])
        > 0.85
    )


@pytest.mark.parametrize("quantitative", [False, True])
def test_null_traits_select_nothing_and_keep_bayes_factors_low(quantitative):
    null = {"samples": 200, "variants": 200, "ld": 0.9, "log_effect_scale": -50}
    fits = [simulated(k, quantitative=quantitative, **null).fit() for k in range(15)]
    log10_bf = np.concatenate([fit.effects.log10_bf for fit in fits])
    assert all(fit.converged for fit in fits)
    assert np.mean([np.count_nonzero(fit.mode.effects) for fit in fits]) < 0.3
    for bayes_factor in (3, 20, 150):
        assert np.mean(log10_bf > np.log10(bayes_factor)) <= 1 / bayes_factor


def test_engines_agree_within_the_documented_bounds():
    study = simulated(1, samples=400, variants=150, ld=0.8, annotation_effects=(1.0,))
    fast, sampled = study.fit(), study.fit(sampled=True)
    errors = gaps(fast.effects, sampled.effects)
    assert sampled.samples.converged
    assert errors["mean"] < 0.25
    assert errors["sd"] < 0.4
    for first, second in zip(fast.parameters, sampled.parameters, strict=True):
        assert abs(first.mean - second.mean) < 0.5 * second.sd
        assert first.sd == pytest.approx(second.sd, rel=0.3)
    # This posterior is skewed: a normal interval about the mode would end a whole deviation short.
    first, second = fast.parameters[1], sampled.parameters[1]
    assert (first.lower, first.upper) == pytest.approx(
        (second.lower, second.upper), abs=second.sd / 2
    )


def test_a_few_large_effects_are_not_shrunk_with_the_rest():
    study = simulated(
        2, samples=2500, variants=500, log_effect_scale=-50, n_large=5, large_size=0.6
    )
    train, test = study.people(slice(500)), study.people(slice(500, None))
    fit, single = train.fit(), train.fit(large_effects=False)

    assert test.auc(fit.effects.mean) > test.auc(single.effects.mean) + 0.02
    assert 3 <= np.sum(fit.large_share > 0.9) <= 6
    assert fit.parameters[1].sd > single.parameters[1].sd
