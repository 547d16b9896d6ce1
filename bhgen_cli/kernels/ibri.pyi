import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Array, Bools, Floats, Ints
from bhgen_cli.genotypes import Carriers
from bhgen_cli.models.ibri.chain import Sets
from bhgen_cli.models.ibri.data import Runs
from bhgen_cli.models.ibri.prior import UpperPrior
from bhgen_cli.models.ibri.problem import Links, Problem
from bhgen_cli.models.ibri.trait import Trait

def arrange_runs(
    carriers: Carriers, common: Bools, sign: Floats
) -> tuple[Ints, Ints, NDArray[np.int32], Floats, Floats]: ...
def find_partners(columns: Runs, chosen: Ints, sign: Floats) -> tuple[Ints, NDArray[np.int8]]: ...

class Likelihood:
    def __init__(self, trait: Trait, columns: Runs, column: Ints) -> None: ...
    def score_tests(self) -> tuple[Floats, Floats]: ...
    def fingerprints(self) -> NDArray[np.uint64]: ...

class Collapsed(Likelihood): ...

class Maximised(Likelihood):
    def __init__(
        self, trait: Trait, columns: Runs, column: Ints, gene: Ints, signed_loads: bool
    ) -> None: ...

class Genes:
    state: dict[str, Array]
    sums: dict[str, Floats]

class Importance(Genes):
    def __init__(self, data: Likelihood, problem: Problem) -> None: ...
    def estimate(
        self,
        streams: list[np.random.Generator],
        log_prior: Floats,
        log_odds: Floats | None,
        draws: int,
    ) -> tuple[Floats, Floats, Bools]: ...

class Sampler(Genes):
    def __init__(
        self, data: Likelihood, problem: Problem, links: Links, upper: UpperPrior, sets: Sets
    ) -> None: ...
    def focus(self, rate: Floats, capped: Bools | bool, cap: float, held: int) -> None: ...
    def advance(self, rng: np.random.Generator, sweeps: int, warming: bool) -> Floats: ...
    def travel(self, rng: np.random.Generator, caps: Floats) -> Floats: ...
