import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Ints

def clump(
    packed: NDArray[np.uint64],
    n_samples: int,
    alt: Ints,
    start: Ints,
    stop: Ints,
    leaders: Ints,
    threshold: float,
    lead: Ints,
) -> None: ...
