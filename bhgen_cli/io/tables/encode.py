"""Turns columns into the numeric matrix of a regression."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from bhgen_cli.arrays import Floats, Ints, Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.tables.table import Table
from bhgen_cli.text import index_in, text

MAX_LEVELS = 1000
TRUTH = {"true": 1.0, "false": 0.0}


def encode_columns(table: Table, names: Sequence[str]) -> tuple[list[str], Floats]:
    """Numbers as they are, and text as COLUMN=level against the commonest level. NaN is missing."""
    encoded: dict[str, Floats] = {}
    for name in names:
        if table.is_numeric(name):
            encoded[name] = table.numbers(name)
            continue
        levels, codes = categories(table.labels(name))
        if len(levels) > MAX_LEVELS:
            raise DataError(
                f"{table.path}: column {name} has {len(levels)} different text values, too many "
                "for a category. Name the columns to use, and leave it out."
            )
        encoded |= indicators(name, levels, codes)
    matrix = np.array(list(encoded.values())).reshape(len(encoded), len(table))
    return list(encoded), matrix.T


def categories(labels: Text) -> tuple[list[str], Ints]:
    """The levels in alphabetical order, and each row's level, or -1 for null.

    Male and male are one level, which is spelled as most rows spell it.
    """
    counted = pc.value_counts(labels.drop_null())
    spellings, counts = (column.to_pylist() for column in counted.flatten())
    usual: dict[str, str] = {}
    for _, spelling in sorted(zip((-count for count in counts), spellings, strict=True)):
        usual.setdefault(_level_key(spelling), spelling)
    levels = sorted(usual.values())
    code = {_level_key(level): i for i, level in enumerate(levels)}
    codes = np.array([*(code[_level_key(spelling)] for spelling in spellings), -1])
    return levels, codes[index_in(labels, text(spellings))]


def _level_key(spelling: str) -> str:
    plain = unicodedata.normalize("NFKC", spelling).rstrip(".")
    is_genotype = len(plain) == 2 and plain[0].lower() == plain[1].lower()  # Aa is not AA
    return plain if is_genotype else plain.casefold()


def indicators(name: str, levels: list[str], codes: Ints) -> dict[str, Floats]:
    """A 0/1 column for each level but the commonest; TRUE and FALSE give one column, `name`."""
    if all(level.lower() in TRUTH for level in levels):
        return {name: np.array([TRUTH[level.lower()] for level in levels] + [np.nan])[codes]}
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    reference = int(np.argmax(counts))
    # A lone level is kept, so that the caller sees a constant column and can say so.
    shown = [i for i in np.flatnonzero(counts).tolist() if i != reference] or [reference]
    return {f"{name}={levels[i]}": np.where(codes < 0, np.nan, codes == i) for i in shown}
