import numpy as np

from bhgen_cli.arrays import Floats, Singles

MAX_QUANTILES: int

class Likelihood:
    def __init__(
        self, design: Singles, statistic: Floats, weight: Floats, taus: Floats
    ) -> None: ...
    def derivatives(self, beta: Floats, start: int, stop: int) -> tuple[float, Floats, Floats]: ...
    def posterior(self, beta: Floats, start: int, stop: int, normalise: bool) -> Floats: ...

class Hamiltonian:
    def __init__(
        self, likelihood: Likelihood, centre: Floats, root: Floats, precision: float, reach: float
    ) -> None: ...
    def point_at(self, u: Floats) -> Floats: ...
    def run(
        self, point: Floats, longest: float, sweeps: int, rng: np.random.Generator
    ) -> tuple[Floats, float]: ...
