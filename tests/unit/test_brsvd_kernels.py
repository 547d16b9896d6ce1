import itertools

import numpy as np
import pytest
from scipy import special, stats

from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.kernels.shuffled_tail import two_sided_tail
from bhgen_cli.models.brsvd.association import _BernoulliSums
from bhgen_cli.models.brsvd.lanczos import Lanczos
from bhgen_cli.models.panels import Panel, panel_size, panels_of
from bhgen_cli.models.saddlepoint import log_two_sided_p
from bhgen_cli.models.shuffled_sum import _Draws
from tests.reference.brsvd import centred


@pytest.mark.parametrize(
    ("k", "n", "columns"), [(1, 9, 1), (37, 131, 19), (16, 128, 16), (3100, 33, 3), (18, 3300, 17)]
)
@pytest.mark.parametrize("missing", [0, 0.2])
def test_packed_products_equal_dense_ones(k, n, columns, missing):
    rng = np.random.default_rng(k)
    counts = rng.binomial(2, rng.uniform(0, 1, (k, 1)), (k, n)).astype(np.int8)
    counts[:, 1:][rng.random((k, n - 1)) < missing] = -1
    panel = Panel.of(GenotypeBlock.from_counts(counts))
    dense = centred(counts) * panel.sign
    right, left = (rng.standard_normal((rows, columns), np.float32) for rows in (n, k))
    np.testing.assert_allclose(panel.times(right), dense.T @ right, atol=1e-5 * n**0.5)
    np.testing.assert_allclose(panel.combine(left), dense @ left, atol=1e-5 * k**0.5)
    np.testing.assert_allclose(np.tril(panel.kinship()), np.tril(dense @ dense.T), atol=1e-5 * k)
    np.testing.assert_allclose(panel.squares, (dense**2).sum(axis=0), atol=1e-9)


def test_panels_ignore_how_the_file_was_cut():
    size = panel_size(8)
    counts = np.random.default_rng(0).integers(0, 3, (2 * size + 5, 8), np.int8)
    block = GenotypeBlock.from_counts(counts)
    for cuts in ([0, len(block)], [0, 1, size, size + 7, len(block)]):
        pieces = [block.take(slice(*ends)) for ends in itertools.pairwise(cuts)]
        panels = list(panels_of(pieces, False, False))
        assert [(p.first, len(p)) for p in panels] == [(0, size), (size, size), (2 * size, 5)]
        np.testing.assert_array_equal(
            np.concatenate([p.frequency for p in panels]), block.frequency
        )


@pytest.mark.parametrize("rank", [3, 200])
def test_lanczos_gives_powers_and_quadratic_forms(rank):
    rng = np.random.default_rng(rank)
    factor, start = rng.standard_normal((80, rank)) / rank**0.5, rng.standard_normal((80, 2))
    matrix = factor @ factor.T
    space = Lanczos(lambda vectors: matrix @ vectors, start).converge(2.0, 1e-7)
    values, vectors = np.linalg.eigh(np.eye(80) + 2 * matrix)
    for exponent in (-0.5, -1):
        exact = (vectors * values**exponent) @ vectors.T @ start
        np.testing.assert_allclose(space.power(2.0, exponent), exact, atol=1e-5)
    assert space.spectrum(slice(0, 1)).resolvent(2.0) == pytest.approx(start[:, 0] @ exact[:, 0])


@pytest.fixture
def lumpy():
    """A sum of four draws from a histogram with an outlier, and its tail by enumeration."""
    values, shares = np.array([-1.0, 0.5, 2, 12]), np.array([0.6, 0.3, 0.097, 0.003])
    values -= shares @ values
    values /= np.sqrt(shares @ values**2)
    weights, counts, blur = np.array([0.55, -0.25]), np.array([3.0, 1]), 0.03
    outcomes = np.array(list(itertools.product(range(4), repeat=4)))
    sums, chances = values[outcomes] @ np.repeat(weights, [3, 1]), shares[outcomes].prod(axis=1)
    normal = stats.norm(sums, blur**0.5)
    return (
        weights,
        counts,
        values,
        shares,
        blur,
    ), lambda z: chances @ (normal.sf(z) + normal.cdf(-z))


@pytest.mark.parametrize("z", [2, 3, 4.5, 6, 9])
def test_inverted_tail_equals_enumeration(lumpy, z):
    arguments, exact = lumpy
    assert two_sided_tail(*arguments, z) == pytest.approx(exact(z), abs=1e-8)


@pytest.mark.parametrize("z", [5.5, 7, 9])
def test_far_tail_of_draws_is_close_to_the_binomial(z):
    n, share = 4000, 0.1
    sd = np.sqrt(share * (1 - share))
    values, shares = np.array([-share, 1 - share]) / sd, np.array([1 - share, share])
    draws = _Draws(np.array([n**-0.5]), np.array([float(n)]), values, shares, 0.035**2)
    sums = (np.arange(n + 1) - n * share) / (sd * n**0.5)
    tails = stats.norm.sf(z, sums, 0.035) + stats.norm.cdf(-z, sums, 0.035)
    exact = stats.binom.pmf(np.arange(n + 1), n, share) @ tails
    assert 1 <= np.exp(draws.log_p(z)) / exact < 1.1


def test_saddlepoint_follows_enumeration_where_the_normal_fails():
    rng = np.random.default_rng(0)
    chances, weights = rng.uniform(0.04, 0.14, 18), rng.uniform(0.5, 1.5, 18)
    weights /= np.sqrt(weights**2 @ (chances * (1 - chances)))
    outcomes = (np.arange(2**18)[:, None] >> np.arange(18)) & 1
    mass = np.where(outcomes, chances, 1 - chances).prod(axis=1)
    z = np.array([2.5, -3.5, 4.5, 6])
    exact = mass @ (np.abs((outcomes - chances) @ weights)[:, None] >= np.abs(z))
    sums = _BernoulliSums(np.tile(weights, (4, 1)), special.logit(chances))
    ratios = np.exp(log_two_sided_p(sums, z)) / exact
    assert np.all((ratios > 1) & (ratios < 1.5))
    assert 2 * stats.norm.sf(6) < exact[-1] / 1000
