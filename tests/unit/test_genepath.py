import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bhgen_cli.errors import DataError
from bhgen_cli.models.genepath.linkage import find_links, find_proxies
from bhgen_cli.models.genepath.prior import Prior
from bhgen_cli.models.genepath.strata import Strata
from bhgen_cli.simulate.genepath import draw_cases
from tests.genepath_studies import draw_status, prepare_arrays
from tests.reference import genepath as reference

NO_TERMS = np.zeros(0, np.int64)


def evaluate(strata, predictor):
    return strata.likelihood()(strata.contrasts(predictor[None])[0].astype(np.float32))


def prior_of(sizes, member=None, **settings):
    gene = np.repeat(np.arange(len(sizes)), sizes)
    member = np.zeros((len(sizes), 0), bool) if member is None else np.array(member, bool)
    return Prior(gene, np.arange(len(gene)), member, NO_TERMS, **settings)


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 5)), min_size=1, max_size=50))
def test_likelihood_and_gradient_for_sets_of_any_shape(shapes):
    rng = np.random.default_rng(0)
    is_case = np.concatenate([[True] * cases + [False] * controls for cases, controls in shapes])
    stratum = np.repeat(7 * np.arange(len(shapes)), np.sum(shapes, axis=1))
    order = rng.permutation(len(stratum))
    is_case, stratum = is_case[order], stratum[order]
    predictor, direction = rng.normal(50, 2, len(order)), rng.standard_normal(len(order))
    strata = Strata.matched(is_case, stratum)
    value, fitted = evaluate(strata, predictor)
    below, here, above = reference.conditional_log_likelihood(
        predictor + np.array([[-1e-4], [0], [1e-4]]) * direction, is_case, stratum
    )
    assert value == pytest.approx(here, abs=1e-4)
    slope = -strata.contrasts(direction[None])[0] @ fitted
    assert slope == pytest.approx((above - below) / 2e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("size", "cases"), [(34, 17), (60, 43), (500, 16), (500, 17), (3000, 1200)]
)
@pytest.mark.parametrize("spread", [0.0, 1.0, 6.0])
def test_large_sets_are_exact(size, cases, spread):
    rng = np.random.default_rng(1)
    predictor = spread * rng.standard_normal(size)
    is_case, stratum = draw_status(rng, predictor, size, cases)
    exact = predictor[is_case].sum() - reference.log_symmetric_polynomial(predictor, cases)
    assert evaluate(Strata.matched(is_case, stratum), predictor)[0] == pytest.approx(
        exact, abs=1e-3
    )


def test_unmatched_likelihood_is_logistic():
    rng = np.random.default_rng(2)
    predictor, is_case = rng.normal(0, 5, 333), rng.random(333) < 0.3
    exact = stats.logistic.logcdf(np.where(is_case, predictor, -predictor)).sum()
    assert evaluate(Strata.unmatched(is_case), predictor)[0] == pytest.approx(exact, abs=1e-4)


def test_simulated_cases_follow_the_conditional_likelihood():
    predictor = np.array([0.0, 1.0, -1.0, 2.0])
    drawn = draw_cases(np.tile(predictor, (40_000, 1)), 2, np.random.default_rng(3))
    patterns, counts = np.unique(drawn, axis=0, return_counts=True)
    exact = [reference.conditional_log_likelihood(predictor, p, np.zeros(4)) for p in patterns]
    assert counts / len(drawn) == pytest.approx(np.exp(exact), abs=0.008)


def test_covariates_are_sorted_by_what_the_sets_can_tell():
    rng = np.random.default_rng(4)
    x = rng.standard_normal(600)
    is_case, stratum = draw_status(rng, x, size=3)
    only_in_cases = is_case & (stratum < 4)
    almost_x = 1e6 * x + 1e3 * rng.standard_normal(600)
    covariates = np.column_stack([x, stratum, x + stratum**2, only_in_cases, almost_x])
    found = prepare_arrays(np.ones((1, 600)), is_case, stratum, covariates=covariates).estimated
    assert found.names == ("x0", "x3", "x4")
    assert (found.constant_in_sets, found.collinear_in_sets) == (("x1",), ("x2",))
    assert found.separating == ("x3",)


def test_weights_given_as_offsets_are_refused():
    rng = np.random.default_rng(5)
    is_case, stratum = draw_status(rng, np.zeros(60), size=3)
    with pytest.raises(DataError, match="log scale"):
        prepare_arrays(np.ones((1, 60)), is_case, stratum, offset=rng.uniform(1, 500, 60))


def test_inclusion_falls_with_gene_size_and_is_capped():
    assert prior_of([1, 3, 8]).inclusion == pytest.approx([0.25, 0.125, 0.5 / 9])
    assert prior_of([1, 99]).inclusion == pytest.approx([0.9, 0.051])


def test_prior_counts_are_exact_in_model_1():
    prior = prior_of([2, 6])
    binomials = [stats.binom.pmf(range(n + 1), n, p) for n, p in ((2, 0.15), (6, 0.075))]
    assert prior.snp_counts(9) == pytest.approx(np.convolve(*binomials), rel=1e-9)
    assert prior.gene_counts()[2] == pytest.approx((1 - 0.85**2) * (1 - 0.925**6))


def test_a_gene_in_no_pathway_is_independent():
    member = [[1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, 1]]
    expected = np.eye(4)
    expected[:2, :2] = np.corrcoef(member[:2])
    assert prior_of([1] * 4, member).correlation() == pytest.approx(expected)


def test_pruning_keeps_the_best_called_snp():
    a, b = np.random.default_rng(6).binomial(2, 0.3, (2, 200))
    counts, n_called = np.array([a, b, 2 - a, a], np.float32), np.array([190, 200, 200, 200])
    assert find_proxies(counts, n_called, 0.64).tolist() == [2, 1, 2, 2]
    assert find_proxies(counts, n_called, 1).tolist() == [0, 1, 2, 3]


def test_a_snp_in_two_genes_is_linked_to_itself():
    rows = np.random.default_rng(7).standard_normal((2, 400)).astype(np.float32)
    links = find_links(rows, np.array([0, 1, 0]))
    assert (links.start.tolist(), links.partner.tolist()) == ([0, 1, 1, 2], [2, 0])
