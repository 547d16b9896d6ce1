"""pool-design: the power that it promises against the power that pool-test delivers."""

import itertools

import numpy as np

from bhgen_cli.models.pool.power import Scenario, pool_information, simulated_power
from validation.harness import Check, bhgen, table

STUDIES = 4000
DESIGNS = [(4, 200, 1000), (10, 500, 141), (20, 20, 30), (50, 62, 25), (100, 5, 10)]
SCENARIOS = [
    Scenario(0.005, 5, 0.001, 0.05, one_sided=True),
    Scenario(0.03, 2, 0.01, 0.05, one_sided=True),
    Scenario(0.05, 2.5, 0.02, 1e-3, dispersion=0.5),
    Scenario(0.3, 2.2, 0.01, 5e-8),
]


def checks(work):
    bhgen("simulate", "pool-design", "--out", work / "plan")
    bhgen("pool-design", "--config", work / "plan.toml", "--simulate", 2000, "--threads", 1)
    best = table(work / "plan.result.designs.tsv").iloc[0]
    yield Check("The paper's example: promised power of the best design", best.power)
    yield Check("The paper's example: its simulated power", best.power_simulated, low=0.5)

    rng, gaps = np.random.default_rng(1), []
    for (n_pools, size, depth), scenario in itertools.product(DESIGNS, SCENARIOS):
        information = pool_information(scenario, size, np.array([float(depth)]))
        promised = scenario.power(information, np.array([n_pools]))[0]
        gaps.append(simulated_power(scenario, n_pools, size, depth, STUDIES, rng) - promised)
    label = f"Simulated less promised power, {len(gaps)} designs and variants"
    yield Check(f"{label}: least", min(gaps), low=-0.05)
    yield Check(f"{label}: greatest", max(gaps), high=0.05)
