"""What a cell means: missing, a number in one of its spellings, or text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Bools, Text
from bhgen_cli.text import text, to_numpy


def _in_any_case(*words: str) -> list[str]:
    return sorted({case(w) for w in words for case in (str, str.lower, str.upper, str.title)})


MISSING = _in_any_case("", ".", "NA", "N/A", "NaN", "#N/A", "#NA", "<NA>")
# These can be real categories, so they are missing only among numbers.
MISSING_NUMBER = MISSING + _in_any_case("-", "?", "null", "None", "-nan", "missing", "\\N")

NUMBER = r"[-+−]?(\d[\d.,'’ \x{a0}\x{202f}]*|[.,]\d+)([eEdD][-+−]?\d+)?|[-+]?(?i:inf|infinity)"
PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?(?i:inf|infinity)"
# A number whose mark cannot be a thousands separator.
_DECIMAL = re.compile(r"[-+]?(?![1-9]\d{0,2}[.,]\d{3}$)\d+([.,])\d+(?:[eE][-+]?\d+)?")
_VALUE = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|NA|nan|NaN|\.")
_SEPARATORS = re.compile(r"[\s_.#-]")


def name_key(name: str) -> str:
    """Column names are compared without case or separators: `P-value` is `p_value`."""
    return _SEPARATORS.sub("", name).casefold()


def is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell) is not None


def has_decimal_commas(cells: list[str]) -> bool:
    marks = [found[1] for found in map(_DECIMAL.fullmatch, cells) if found]
    return marks.count(",") > marks.count(".")


def matches(cells: Text, pattern: str) -> Bools:
    """Which cells match the whole pattern. Null cells do not."""
    found = pc.match_substring_regex(cells, f"^(?:{pattern})$")
    return as_mask(found)


def as_mask(flags: pa.Array) -> Bools:
    return to_numpy(flags.fill_null(False))


def is_among(cells: Text, words: list[str]) -> Bools:
    return as_mask(pc.is_in(cells, value_set=text(words)))


def nullify(cells: Text, words: list[str]) -> Text:
    absent = pc.is_in(cells, value_set=text(words))
    return pc.if_else(absent, None, cells) if absent.true_count else cells


def respell(cells: Text, decimal_comma: bool, whole: bool) -> tuple[Text, Bools]:
    """Numbers with a decimal point and no digit grouping, and which cells are ambiguous.

    `1,234` is settled by the rest of its column, then by `whole` (only whole numbers make sense),
    then by `decimal_comma` (other columns have them).
    """
    cells = pc.replace_substring(cells, "−", "-")
    spaced = matches(cells, r"[-+]?\d{1,3}(['’ \x{a0}\x{202f}]\d{3})+([.,]\d+)?")
    if spaced.any():
        cells = _remove(cells, r"['’ \x{a0}\x{202f}]", spaced)
    by_comma = matches(cells, r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
    by_point = matches(cells, r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
    comma_decimal = matches(cells, r"[-+]?\d*,\d+([eE][-+]?\d+)?")
    point_decimal = matches(cells, r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
    comma_proved = ((comma_decimal & ~by_comma) | (by_point & ~point_decimal)).any()
    point_proved = ((point_decimal & ~by_point) | (by_comma & ~comma_decimal)).any()
    doubtful = (by_comma & comma_decimal) | (by_point & point_decimal)
    if comma_proved and point_proved:
        unclear = doubtful
    elif comma_proved or point_proved or whole:
        unclear = np.zeros_like(doubtful)
    else:
        unclear = doubtful & (by_point if decimal_comma else by_comma)
    if point_proved or (whole and not comma_proved):
        cells = _remove(cells, ",", by_comma)
    if comma_proved or (whole and decimal_comma and not point_proved):
        cells = _remove(cells, r"\.", by_point)
    return pc.replace_substring(cells, ",", "."), unclear


def _remove(cells: Text, pattern: str, where: Bools) -> Text:
    return pc.if_else(pa.array(where), pc.replace_substring_regex(cells, pattern, ""), cells)
