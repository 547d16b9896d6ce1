from typing import Any

import numpy as np

from bhgen_cli.arrays import Array

ESTIMATE: np.dtype[Any]
MAX_COVARIATES: int

def fit_sites(
    layout: object,
    ref: Array,
    alt: Array,
    prior: dict[str, Any],
    dispersion: float,
    posterior: bool,
) -> Array: ...
