from typing import Any

import numpy as np

from bhgen_cli.arrays import Array, Floats

def sample_site(
    layout: object,
    ref: Array,
    alt: Array,
    prior: dict[str, Any],
    dispersion: float,
    first_u: float,
    rng: np.random.Generator,
    chains: int,
    least: int,
    most: int,
    r_hat_target: float,
    ess_target: float,
) -> tuple[Floats, Floats, float, float]: ...
