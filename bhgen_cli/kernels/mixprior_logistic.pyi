from bhgen_cli.arrays import Array, Bytes, Floats, Ints, Singles

def fit_tables(
    packed: Bytes, counts: Ints, cases: Array, prior_knots: Floats, prior_starts: Ints
) -> tuple[Floats, Floats, Ints]: ...
def fit_adjusted(
    packed: Bytes | None,
    dosages: Singles | None,
    sums: Floats,
    blur: Floats,
    null: object,
    prior_knots: Floats,
    prior_starts: Ints,
) -> tuple[Floats, Floats, Ints]: ...
