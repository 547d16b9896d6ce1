import numpy as np

from bhgen_cli.arrays import Floats

class Sampler:
    def __init__(self, components: Floats, strength: float, limits: object) -> None: ...
    def sample(
        self, knots: Floats, weights: Floats, guesses: Floats, rng: np.random.Generator
    ) -> Floats: ...
