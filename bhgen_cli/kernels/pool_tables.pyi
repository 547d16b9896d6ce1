from bhgen_cli.arrays import Array, Floats, Singles

def rate_likelihoods(
    layout: object, ref: Array, alt: Array, errors: Floats, bins: Floats, dispersion: float
) -> tuple[Singles, Floats]: ...
def pool_likelihoods(
    layout: object, depth: Floats, minor: Floats, odds: float, error: float, dispersion: float
) -> tuple[Floats, Floats]: ...
