"""Finds a text table's delimiter and header line from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bhgen_cli.errors import DataError
from bhgen_cli.io.tables.cells import has_decimal_commas, is_value, name_key

# In order of preference. A space stands for any run of spaces and tabs.
DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
COMMENT = re.compile(r"\s*#|!|track\s+\w+=|browser\s+(position|hide|pack|dense|full)\b")
SAMPLE_ROWS = 60
MAX_TITLE_ROWS = 12


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str | None]  # one for each field of a row; None for a field that is not a column
    header: list[str]  # the header's cells as written, or nothing
    skip: int  # lines before the first row
    n_titles: int  # lines above the header that are neither blank nor comments
    decimal_comma: bool


@dataclass(frozen=True)
class _Line:
    number: int
    cells: list[str]
    width: int  # up to the last cell that is not empty
    comment: bool


@dataclass(frozen=True)
class _Reading:
    """The first lines as one delimiter would have them."""

    delimiter: str
    top: _Line  # the header or, if there is none, the first row
    below: list[_Line]
    n_titles: int
    recognised: bool  # `top` holds an expected name

    @property
    def fit(self) -> float:
        if not self.below:
            return 1.0
        width = max(self.top.width, min(self.top.width + 1, _usual_width(self.below)))
        most = max(width, len(self.top.cells))
        fitting = sum(line.width <= most and len(line.cells) >= width for line in self.below)
        return fitting / len(self.below)


def split_line(line: str, delimiter: str) -> list[str]:
    """The trimmed cells of one line. Quotes count only where they enclose whole cells."""
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    if '"' in line:
        try:
            rows = csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True)
            return [cell.strip() for cell in next(rows)]
        except csv.Error:
            return [_unquote(cell.strip()) for cell in line.split(delimiter.strip(" ") or None)]
    return line.split() if delimiter == " " else [cell.strip() for cell in line.split(delimiter)]


def _unquote(cell: str) -> str:
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def filled_width(cells: Sequence[str]) -> int:
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1]), 0)


def find_layout(path: Path, lines: list[str], expect: Iterable[str], header: bool | None) -> Layout:
    """With `header` None, the first line is a header if it looks like one."""
    expected = {name_key(name) for name in expect} if header is not False else set()
    sample = _sample(lines)
    split = {delimiter: _split(sample, delimiter) for delimiter in DELIMITERS}
    if not any(line.width for line in split["\t"]):
        raise DataError(f"{path} is empty. Check the step that wrote it.")
    readings = {d: _read(split[d], d, expected, narrowest=2) for d in DELIMITERS}
    if _commas_are_inside_cells(readings[" "]):
        del readings[","]
    if _spaces_are_inside_cells(readings["\t"]):
        del readings[" "]
    best = max(filter(None, readings.values()), key=_merit, default=None)
    best = best or _read(split["\t"], "\t", expected, narrowest=1)
    if best is None:
        raise DataError(f"{path} has only comments. Check the step that wrote it.")
    if header is None:
        header = best.recognised or _looks_like_header(best)
    elif header and not best.recognised and _looks_like_data(best.top):
        raise DataError(
            f"{path}, line {best.top.number}: expected a header but found values "
            f"({' '.join(best.top.cells)[:60]}). Add a first line that names the columns."
        )
    rows = best.below if header else [best.top, *best.below]
    return Layout(
        delimiter=best.delimiter,
        names=_header_names(path, best, lines) if header else _numbered_names(rows),
        header=best.top.cells if header else [],
        skip=best.top.number if header else best.top.number - 1,
        n_titles=best.n_titles,
        decimal_comma=has_decimal_commas([cell for line in rows for cell in line.cells[:200]]),
    )


def _sample(lines: list[str]) -> list[tuple[int, str]]:
    sample, n_rows = [], 0
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.startswith("##"):
            sample.append((number, line))
            n_rows += not COMMENT.match(line)
            if n_rows == SAMPLE_ROWS:
                break
    return sample


def _split(sample: list[tuple[int, str]], delimiter: str) -> list[_Line]:
    lines = []
    for number, line in sample:
        cells = split_line(line.lstrip("# ") if line[0] == "#" else line, delimiter)
        if width := filled_width(cells):
            lines.append(_Line(number, cells, width, bool(COMMENT.match(line))))
    return lines


def _usual_width(lines: list[_Line]) -> int:
    counts = Counter(line.width for line in lines)
    return max(counts, key=lambda width: (counts[width], width))


def _read(
    lines: list[_Line], delimiter: str, expected: set[str], narrowest: int
) -> _Reading | None:
    def recognised(line: _Line) -> bool:
        return any(name_key(cell) in expected for cell in line.cells)

    rows = [line for line in lines if not line.comment] or [x for x in lines if recognised(x)]
    if not rows or 2 * sum(len(line.cells) >= narrowest for line in rows) < len(rows):
        return None
    usual = _usual_width(rows)
    last = rows[:MAX_TITLE_ROWS][-1].number
    candidates = [
        line
        for line in lines
        if line.number <= last
        and line.width >= max(narrowest, usual - 1)
        and 2 * sum(map(bool, line.cells)) >= usual
    ]
    top = _top_line(candidates, [line for line in candidates if recognised(line)], rows)
    if top is None:
        return None
    below = [line for line in rows if line.number > top.number]
    n_titles = sum(line.number < top.number for line in rows)
    return _Reading(delimiter, top, below, n_titles, recognised(top))


def _top_line(candidates: list[_Line], named: list[_Line], rows: list[_Line]) -> _Line | None:
    """The header among the lines that are wide enough, or else the first row."""
    plain = [line for line in candidates if not line.comment]
    first_values = next((line for line in plain if _looks_like_data(line)), None)
    end = first_values.number if first_values else rows[-1].number
    named = [line for line in named if line.number <= end and not _looks_like_data(line)] or [
        line for line in named if line is rows[0]
    ]
    widths = {line.width for line in rows[-3:]} | {len(line.cells) for line in rows[-3:]}
    if named:
        return max(named, key=lambda line: (line.width in widths, not line.comment))
    if not plain:
        return None
    if plain[0] is first_values:
        above = [x for x in candidates if x.number < end and x.width == plain[0].width]
        return above[-1] if above and not _looks_like_data(above[-1]) else plain[0]
    if first_values is None:
        return plain[0]
    return max((line for line in plain if line.number < end), key=lambda x: x.width in widths)


def _spaces_are_inside_cells(by_tabs: _Reading | None) -> bool:
    """Files pasted together mix tabs and spaces, but then in the same pattern on every line."""
    if by_tabs is None or by_tabs.fit < 1 or by_tabs.n_titles:
        return False
    lines = [by_tabs.top, *by_tabs.below]
    return len({tuple(len(c.split()) for c in line.cells[: line.width]) for line in lines}) > 1


def _commas_are_inside_cells(by_spaces: _Reading | None) -> bool:
    """BED may be split by spaces, and has lists of numbers from its ninth field on."""
    return by_spaces is not None and all(
        line.width >= 9 and line.cells[1].isdecimal() and line.cells[2].isdecimal()
        for line in [by_spaces.top, *by_spaces.below]
    )


def _merit(reading: _Reading) -> tuple[bool, bool, bool, float]:
    """Ties go to the earlier delimiter."""
    return reading.fit > 0.5, reading.recognised, reading.fit == 1, round(reading.fit, 1)


def _looks_like_data(line: _Line) -> bool:
    cells = [cell for cell in line.cells[1:] if cell] or line.cells[:1]
    return 2 * sum(map(is_value, cells)) >= len(cells)


def _looks_like_header(reading: _Reading) -> bool:
    names_only = not any(is_value(cell) for cell in reading.top.cells if cell)
    return names_only and bool(reading.below) and all(map(_has_value, reading.below))


def _has_value(line: _Line) -> bool:
    return any(is_value(cell) for cell in line.cells if cell)


def _numbered_names(rows: list[_Line]) -> list[str | None]:
    width = max(line.width for line in rows if len(line.cells) == len(rows[0].cells))
    return [str(i + 1) if i < width else None for i in range(len(rows[0].cells))]


def _header_names(path: Path, reading: _Reading, lines: list[str]) -> list[str | None]:
    cells, rows = reading.top.cells[: reading.top.width], reading.below
    numbered = all(line.cells[0].isdigit() for line in rows)
    if rows and len(reading.top.cells) + 1 == _usual_width(rows):
        # R leaves its column of row names unnamed. In CSV, a decimal comma is the likelier cause.
        quoted = lines[rows[0].number - 1].startswith('"')
        distinct = len({line.cells[0] for line in rows}) == len(rows)
        unquoted = reading.delimiter != "," and (numbered or not reading.recognised)
        if distinct and (quoted or unquoted):
            cells = ["", *cells]
    if cells[-2:] == ["ExLOD", "PVALUE"]:  # MERLIN calls both its models' p-values PVALUE
        cells[-1] = "ExPVALUE"
    repeated = [name for name, count in Counter(cells).items() if name and count > 1]
    if repeated:
        raise DataError(
            f"{path}, line {reading.top.number}: duplicate column {repeated[0]}. Rename one."
        )
    names: list[str | None] = []
    for i, cell in enumerate(cells):
        unused = not any(line.cells[i] for line in rows if i < len(line.cells))
        row_numbers = i == 0 and numbered and reading.recognised
        names.append(cell or (None if unused or row_numbers else f"column {i + 1}"))
    return names + [None] * (len(rows[0].cells) - len(names) if rows else 0)
