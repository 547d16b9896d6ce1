from bhgen_cli.arrays import Floats

def two_sided_tail(
    weights: Floats, counts: Floats, values: Floats, shares: Floats, blur: float, z: float
) -> float: ...
