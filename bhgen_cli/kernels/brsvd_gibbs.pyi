import numpy as np

from bhgen_cli.arrays import Floats, Singles

class LinearSampler:
    def __init__(
        self,
        values: Floats,
        coordinates: Floats,
        outside: float,
        freedom: float,
        largest: float,
        h2: Floats,
        generator: np.random.Generator,
    ) -> None: ...
    def advance(self, sweeps: int) -> tuple[Floats, Floats, Floats]: ...

class ProbitSampler(LinearSampler):
    def __init__(
        self,
        values: Floats,
        axes: Singles,
        signs: Floats,
        largest: float,
        h2: Floats,
        liability: Singles,
        generator: np.random.Generator,
    ) -> None: ...
