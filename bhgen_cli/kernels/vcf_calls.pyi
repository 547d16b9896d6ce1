from bhgen_cli.arrays import Array, Floats, Ints

def decode(
    data: memoryview,
    sites: Array,
    keys: tuple[int, int] | None,
    n_in_file: int,
    samples: Ints,
    dosages: bool,
) -> tuple[Array, Floats, int]: ...
