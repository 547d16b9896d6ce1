"""The options of `bhgen brsvd`."""

from dataclasses import dataclass
from typing import Literal

from bhgen_cli.options import option


@dataclass(frozen=True)
class BrsvdOptions:
    """Model"""

    standardize: bool = option(
        False, "Scale genotypes to unit variance, so that rarer alleles may have larger effects."
    )
    loco: bool = option(False, "Leave the tested chromosome out of each test's covariance.")
    prior_scale: float | None = option(
        None,
        "Prior variance of an effect over the residual variance. Default: learned by REML.",
        metavar="M",
        above=0,
    )
    permutations: int | None = option(
        None,
        "Take p_perm from N real permutations. Default: a closed form.",
        metavar="N",
        at_least=1,
    )
    solver: Literal["auto", "decomposition", "iterative"] = option(
        "auto", "auto decomposes up to 20,000 samples or variants if memory allows, then iterates."
    )
