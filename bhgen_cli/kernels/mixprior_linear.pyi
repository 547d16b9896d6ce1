from bhgen_cli.arrays import Bytes, Floats, Ints, Singles

def fit(
    packed: Bytes | None,
    dosages: Singles | None,
    counts: Ints,
    crossed: Floats,
    squares: Floats,
    basis: Floats,
    prior_knots: Floats,
    prior_starts: Ints,
) -> tuple[Floats, Floats, Ints]: ...
