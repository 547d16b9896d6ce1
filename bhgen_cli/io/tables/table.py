"""A table in memory. Cells stay as written until a caller says what they should be."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Bools, Floats, Ints, Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.tables import cells
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import take, to_numpy

LARGEST_EXACT = 2.0**53
_UNCLEAR_MARK = (
    "could have a decimal mark or a thousands separator. "
    "Write numbers with no separators, and a decimal point only before a fraction."
)


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    columns: dict[str, pa.Array]  # text, or numbers where Parquet stored them as such
    lines: Ints  # the line of the file that each row came from
    decimal_comma: bool = False
    unit: str = "line"

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *aliases: str) -> str | None:
        """The column with the first of these names that occurs, in any letter case."""
        for alias in aliases:
            if alias in self.columns:
                return alias
            key = cells.name_key(alias)
            for name in self.columns:
                if cells.name_key(name) == key:
                    return name
        return None

    def require(self, *aliases: str) -> str:
        name = self.find(*aliases)
        if name is None:
            raise DataError(
                f"{self.path} has no column {aliases[0]}. Its header has: {self.listing()}."
            )
        return name

    def listing(self) -> str:
        return ", ".join(self.names[:15]) + (", ..." if len(self.columns) > 15 else "")

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def refuse(self, bad: Bools, name: str, problem: str) -> None:
        """Stops at the first bad cell of a column, if there is one."""
        if bad.any():
            row = int(np.argmax(bad))
            value = self.text(name)[row].as_py()[:40]
            raise DataError(f"{self.where(row)}: '{value}' in column {name} {problem}")

    def take(self, index: Ints | Bools) -> Table:
        columns = {name: take(column, index) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[index])

    @staticmethod
    def concat(tables: Sequence[Table]) -> Table:
        first = tables[0]
        if len(tables) == 1:
            return first
        columns = {n: pa.concat_arrays([t.columns[n] for t in tables]) for n in first.columns}
        return replace(first, columns=columns, lines=np.concatenate([t.lines for t in tables]))

    def text(self, name: str) -> Text:
        """As written, less quotes and padding; never null."""
        column = self.columns[name]
        if column.type == pa.string() and not column.null_count:
            return column
        return column.cast(pa.string()).fill_null("")

    def labels(self, name: str) -> Text:
        """Text, with null where the cell is missing."""
        return cells.nullify(self.text(name), cells.MISSING)

    def missing(self, name: str) -> Bools:
        return cells.is_among(self.text(name), cells.MISSING)

    def is_numeric(self, name: str) -> bool:
        """Whether half the values or more are numbers, so that any others are mistakes."""
        column = self.columns[name]
        if column.type != pa.string():
            return True
        present = cells.nullify(column, cells.MISSING_NUMBER).drop_null()[:2000]
        return bool(2 * cells.matches(present, cells.NUMBER).sum() >= len(present))

    def numbers(self, name: str, finite: bool = True, whole: bool = False) -> Floats:
        """NaN where missing. `whole` says that these are counts, so that 1,234 is not 1.234."""
        values = self._floats(name, whole)
        if finite:
            self.refuse(np.isinf(values), name, "is not finite. Correct it, or write NA.")
        return values

    def integers(self, name: str, missing: int | None = None) -> Ints:
        """Whole numbers in any spelling, such as 3e+05. `missing` stands in for absent ones."""
        values = self._floats(name, whole=True)
        absent = np.isnan(values)
        if missing is None:
            self.refuse(absent, name, "is missing. Fill it in, or remove the row.")
        else:
            values[absent] = missing
        bad = (values != np.rint(values)) | (np.abs(values) > LARGEST_EXACT)
        self.refuse(bad, name, "is not a whole number. Correct it.")
        if values.max(initial=0) < 1000:  # a larger number would have shown what the point means
            self.refuse(cells.matches(self.text(name), r"[1-9]\d{0,2}\.000"), name, _UNCLEAR_MARK)
        return values.astype(np.int64)

    def spelled_plainly(self, name: str, whole: bool = False) -> Text:
        """A numeric column as text that any parser reads, with null where missing."""
        column = cells.nullify(self.text(name), cells.MISSING_NUMBER)
        column, unclear = cells.respell(column, self.decimal_comma, whole)
        bad = ~cells.matches(column, cells.PLAIN_NUMBER) & cells.as_mask(pc.is_valid(column))
        self.refuse(bad, name, "is not a number. Correct it, or write NA.")
        self.refuse(unclear, name, _UNCLEAR_MARK)
        return column

    def _floats(self, name: str, whole: bool) -> Floats:
        column = self.columns[name]
        if column.type == pa.string():
            column = self._parse(name, whole)
        return np.array(to_numpy(column.cast(pa.float64(), safe=False)), dtype=np.float64)

    def _parse(self, name: str, whole: bool) -> pa.Array:
        column = self.columns[name]
        if not self.decimal_comma:
            # Most columns are plain numbers, and nearly all the rest have only gaps.
            for words in ([], cells.MISSING_NUMBER):
                try:
                    present = cells.nullify(column, words) if words else column
                    present[:500].cast(pa.float64())  # a cast that fails is slow, so try a few
                    return present.cast(pa.float64())
                except pa.ArrowInvalid:
                    continue
        return self.spelled_plainly(name, whole)

    def without_minus_nine(self, names: Iterable[str], ledger: Ledger) -> Table:
        """The table with PLINK's code for a missing value, -9, blanked in these columns."""
        columns = dict(self.columns)
        for name in names:
            written = self.text(name)
            if not any(pc.starts_with(written, f"{minus}9").true_count for minus in "-−"):
                continue
            coded = cells.matches(written, r"[-−]9([.,]0*)?")
            if coded.any():
                ledger.info(f"{self.path}: -9 in {name} is read as missing ({coded.sum()} cells).")
                columns[name] = pc.if_else(pa.array(coded), None, columns[name])
        return replace(self, columns=columns)
