"""The design calculations against brute force."""

import numpy as np
import pytest

from bhgen_cli.models.pool import design
from bhgen_cli.models.pool.design import Budget
from bhgen_cli.models.pool.power import Scenario, pool_information
from tests.reference import pool as reference


@pytest.mark.parametrize(
    ("size", "depth", "maf", "error", "dispersion"),
    [
        (62, 25, 0.03, 0.01, 0),
        (1, 4, 0.2, 0.02, 0),
        (5, 60, 0.005, 0.01, 0.5),
        (100, 0.5, 0.3, 1e-4, 2),
    ],
)
def test_information_matches_brute_force(size, depth, maf, error, dispersion):
    scenario = Scenario(maf, 2, error, 0.05, dispersion=dispersion)
    exact = reference.pool_information(2 * size, depth, maf, error, dispersion)
    assert pool_information(scenario, size, np.array([depth], float)) == pytest.approx(exact, 0.01)


def test_detection_matches_brute_force():
    designs = np.array([[50, 62, 25], [14, 88, 100], [10, 500, 141], [60, 4, 20], [20, 30, 900]])
    n_pools, sizes, depths = designs.T
    rated = design.rate(Scenario(0.03, 2, 0.01, 0.05), n_pools, sizes, depths.astype(float))
    exact = [reference.detection(p, 2 * n, depth, 0.03, 0.01) for p, n, depth in designs]
    assert rated.detection == pytest.approx(exact, rel=2e-3)


@pytest.mark.parametrize("objective", ["power", "discovery"])
def test_the_search_finds_the_best_of_all_feasible_designs(objective):
    scenario = Scenario(0.004, 3, 0.02, 0.01)
    budget = Budget(6000, 1000, 100, 5, max_samples=300, max_pool_size=40, min_pools=5)
    n_pools, sizes = np.array(
        [(p, n) for p in range(6, 47, 2) for n in range(1, 41) if p * n <= 300]
    ).T
    every = design.rate(scenario, n_pools, sizes, (5000 / n_pools - 100) / 5)
    best, _ = design.search(scenario, budget, objective, min_detection=0)
    assert best.n_pools.tolist() == list(range(6, 47, 2))
    for count, found in zip(best.n_pools, getattr(best, objective), strict=True):
        assert found == pytest.approx(getattr(every, objective)[n_pools == count].max(), rel=0.01)
