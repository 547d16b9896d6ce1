from collections.abc import Mapping

import numpy as np

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.models.hlasso.sampler import Model

def polya_gamma_draws(rng: np.random.Generator, tilts: Floats) -> Floats: ...

class Gibbs:
    def __init__(
        self, model: Model, state: Mapping[str, Array], rng: np.random.Generator
    ) -> None: ...
    def advance(self, sweeps: int, warming: bool) -> tuple[Floats, Floats]: ...
