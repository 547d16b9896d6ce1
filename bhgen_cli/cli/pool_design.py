"""bhgen pool-design."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bhgen_cli.arrays import Bools, Floats
from bhgen_cli.cli.run import Run
from bhgen_cli.errors import UsageError
from bhgen_cli.models.pool import design
from bhgen_cli.models.pool.design import MAX_DEPTH, Budget, Designs
from bhgen_cli.models.pool.power import Scenario, simulated_individual_power, simulated_power
from bhgen_cli.models.pool.study import MAX_CHROMOSOMES
from bhgen_cli.options import option
from bhgen_cli.parallel import seeded

OUT_OPTIONAL = True
_SIMULATED_ROWS = 10
_MOST_PEOPLE = 10**8


@dataclass(frozen=True)
class ScenarioOptions:
    """The variant and its test"""

    maf: float | None = option(None, "Frequency, midway between the arms.", above=0, at_most=0.5)
    odds_ratio: float | None = option(None, "For each copy.", at_least=1e-3, at_most=1e3)
    error_rate: float = option(0.01, "Chance that a read is wrong.", at_least=0, at_most=0.2)
    dispersion: float = option(
        0.0, "Squared coefficient of variation of the DNA amounts.", at_least=0, at_most=1000
    )
    ploidy: int = option(2, "Chromosomes a person.", at_least=1, at_most=100)
    alpha: float = option(0.05, "Significance level.", above=0, below=1)
    one_sided: bool = option(False, "Test only in the direction of --odds-ratio.")


@dataclass(frozen=True)
class SearchOptions:
    """Search"""

    budget: float | None = option(None, "Most that the study may cost.", above=0)
    cost_fixed: float = option(0.0, "Cost of the study as such.", at_least=0)
    cost_pool: float | None = option(None, "Cost of making a pool.", at_least=0)
    cost_depth: float | None = option(None, "Cost of one read of depth in one pool.", above=0)
    max_samples: int | None = option(None, "People available.", at_least=2, at_most=_MOST_PEOPLE)
    min_pools: int = option(10, "Fewest pools; replicates reveal the dispersion.", at_least=2)
    max_pool_size: int | None = option(None, "Most people in a pool.", at_least=1)
    objective: Literal["power", "discovery"] = option(
        "power", "discovery maximises the chance of seeing the variant in any pool."
    )
    min_detection: float = option(
        0.0, "Least chance of seeing it in both arms.", at_least=0, at_most=1, paper=0.9
    )
    simulate: int | None = option(
        None, "Check the best designs with this many studies each.", at_least=1, at_most=10**7
    )


@dataclass(frozen=True)
class OneDesign:
    """Rating one design instead"""

    n_pools: int | None = option(None, "Pools, half of them cases.", at_least=2, at_most=10**6)
    pool_size: int | None = option(None, "People in a pool.", at_least=1)
    depth: float | None = option(None, "Mean reads for each pool.", above=0, at_most=MAX_DEPTH)


def command(run: Run, variant: ScenarioOptions, search: SearchOptions, one: OneDesign) -> None:
    """Find how many pools, people and reads give the most power for a budget.

    The power is that of bhgen pool-test. --n-pools, --pool-size and --depth rate one design.

    Example: bhgen pool-design --n-pools 20 --pool-size 100 --depth 200 --maf 0.05 --odds-ratio 1.5
    """
    scenario = _scenario(variant, search.objective)
    if one == OneDesign():
        budget = _budget(search, variant.ploidy)
        run.stop_if_dry("Would search the designs that the budget allows.")
        with run.stage("search"):
            pooled, grid = design.search(scenario, budget, search.objective, search.min_detection)
        designs = pooled.then(design.individual(scenario, budget))
        names = "n_pools", "pool_size", "depth", "power"
        run.write_table("power_grid", {name: getattr(grid, name) for name in names})
    else:
        designs = pooled = _rate_one(run, scenario, one)
    order = designs.ranking(search.objective)
    designs, is_pooled = designs.take(order), order < len(pooled.power)
    columns = {
        "design": np.where(is_pooled, "pooled", "individual").tolist(),
        "n_pools": designs.n_pools,
        "pool_size": designs.pool_size,
        "depth": designs.depth,
        "n_samples": designs.n_pools * designs.pool_size,
        "cost": _costs(search, designs),
        "power": designs.power,
        "power_simulated": _simulate(run, scenario, designs, is_pooled, search.simulate),
        "detection_prob": designs.detection,
        "discovery_prob": designs.discovery,
    }
    run.write_table("designs", columns)
    hidden = {"detection_prob" if search.objective == "discovery" else "discovery_prob"}
    hidden |= set() if search.simulate else {"power_simulated"}
    shown = {name: values for name, values in columns.items() if name not in hidden}
    run.conclude(_summary(designs, is_pooled, search.objective), shown)


def _require(purpose: str, **values: object) -> None:
    if absent := [f"--{name.replace('_', '-')}" for name, v in values.items() if v is None]:
        raise UsageError(f"{purpose} needs {', '.join(absent)}.")


def _scenario(options: ScenarioOptions, objective: str) -> Scenario:
    odds_ratio = options.odds_ratio or (1.0 if objective == "discovery" else None)
    _require("A design", maf=options.maf, odds_ratio=odds_ratio)
    return Scenario(**vars(replace(options, odds_ratio=odds_ratio)))


def _budget(options: SearchOptions, ploidy: int) -> Budget:
    _require(
        "A search",
        budget=options.budget,
        cost_pool=options.cost_pool,
        cost_depth=options.cost_depth,
        max_samples=options.max_samples or options.max_pool_size,
    )
    return Budget(
        options.budget or 0,
        options.cost_fixed,
        options.cost_pool or 0,
        options.cost_depth or 0,
        options.max_samples or _MOST_PEOPLE,
        min(options.max_pool_size or _MOST_PEOPLE, MAX_CHROMOSOMES // ploidy),
        options.min_pools,
    )


def _rate_one(run: Run, scenario: Scenario, one: OneDesign) -> Designs:
    _require("Rating one design", **vars(one))
    if (one.pool_size or 0) > MAX_CHROMOSOMES // scenario.ploidy:
        raise UsageError(f"--pool-size must be at most {MAX_CHROMOSOMES // scenario.ploidy:,}.")
    run.stop_if_dry("Would rate this design.")
    return design.rate(scenario, *(np.array([value]) for value in vars(one).values()))


def _costs(options: SearchOptions, designs: Designs) -> Floats:
    if options.cost_pool is None or options.cost_depth is None:
        return np.full(len(designs.power), np.nan)
    return design.cost(
        options.cost_fixed, options.cost_pool, options.cost_depth, designs.n_pools, designs.depth
    )


def _simulate(
    run: Run, scenario: Scenario, designs: Designs, is_pooled: Bools, studies: int | None
) -> Floats:
    power = np.full(len(is_pooled), np.nan)
    if studies is None:
        return power
    rows = np.flatnonzero((np.arange(len(power)) < _SIMULATED_ROWS) | ~is_pooled)
    with run.stage("simulate"), run.progress("designs", len(rows)) as advance:
        for row in rows:
            n_pools, size = int(designs.n_pools[row]), int(designs.pool_size[row])
            rng, depth = seeded(run.seed, n_pools, size), float(designs.depth[row])
            power[row] = (
                simulated_power(scenario, n_pools, size, depth, studies, rng, run.threads)
                if is_pooled[row]
                else simulated_individual_power(scenario, n_pools, studies, rng)
            )
            advance(1)
    return power


def _summary(designs: Designs, is_pooled: Bools, objective: str) -> str:
    merit = designs.power if objective == "power" else designs.discovery
    what = "a power" if objective == "power" else "a chance of discovery"
    best = int(np.argmax(is_pooled))
    summary = (
        f"{designs.n_pools[best]:,} pools of {designs.pool_size[best]:,} people at depth "
        f"{designs.depth[best]:,.6g} have {what} of {merit[best]:.3g}"
    )
    if len(is_pooled) > 1:
        summary += ", the most that pooling gives for this budget"
    for row in np.flatnonzero(~is_pooled):
        summary += f". Sequencing {designs.n_pools[row]:,} people one by one gives {merit[row]:.3g}"
    return summary + "."
