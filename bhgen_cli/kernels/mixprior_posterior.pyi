from bhgen_cli.arrays import Floats, Ints

def integrate(knots: Floats, starts: Ints, prior_knots: Floats, prior_starts: Ints) -> Floats: ...
def summarise(
    knots: Floats,
    starts: Ints,
    prior_knots: Floats,
    prior_starts: Ints,
    parts: Floats,
    weights: Floats,
) -> Floats: ...
