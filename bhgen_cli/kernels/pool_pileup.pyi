from bhgen_cli.arrays import Array

N_SLOTS: int

def count_bases(
    data: bytearray,
    counts: Array,
    contig: int,
    start: int,
    min_mapping_quality: int,
    min_base_quality: int,
    is_last: bool,
) -> int: ...
