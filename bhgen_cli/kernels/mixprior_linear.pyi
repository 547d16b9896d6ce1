from bhgen_cli.arrays import Bytes, Floats, Ints, Singles

def fit(
    packed: Bytes | None,
    dosages: Singles | None,
    sums: Floats,
    blur: Floats,
    basis: Floats,
    prior_knots: Floats,
    prior_starts: Ints,
) -> tuple[Floats, Floats, Ints]: ...
