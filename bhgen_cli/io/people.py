"""A table with a row for each person, matched to the genotyped samples."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Bools, Ints
from bhgen_cli.errors import DataError
from bhgen_cli.io.genotypes.samples import UNKNOWN, Samples, sex_codes
from bhgen_cli.io.tables import Table, first_lines, read_table
from bhgen_cli.io.tables.source import is_parquet
from bhgen_cli.ledger import Ledger

_PEDIGREE = ("FID", "IID", "SID", "PAT", "MAT")
_ID_NAMES = (
    "IID",
    "FID",
    "sample",
    "sample_id",
    "id",
    "eid",
    "subject",
    "subject_id",
    "individual",
)
# A join that matches less than this share of the smaller side has gone wrong.
_ALMOST_NOTHING = 0.05


@dataclass(frozen=True)
class PeopleTable:
    """`rows` holds each genotyped sample's row of `table`, or -1."""

    table: Table
    rows: Ints
    value_columns: list[str]
    is_plink: bool = False

    @staticmethod
    def of_plink(table: Table) -> PeopleTable:
        names = [name for name in table.names if name not in (*_PEDIGREE, "SEX")]
        # A .fam's trait is its sixth column; any after that must be asked for.
        names = names[:1] if table.path.suffix == ".fam" else names
        return PeopleTable(table, np.arange(len(table)), names, is_plink=True)

    @staticmethod
    def read(path: Path, samples: Samples, ledger: Ledger, list_others: bool) -> PeopleTable:
        """`list_others` lists the table's people who have no genotypes."""
        table = _read_named(path, set(samples.ids), ledger)
        key, family = table.find("IID") or _id_column(table, samples), table.find("FID")
        if not len(table):
            raise DataError(f"{path} has a header but no rows.")
        ids = table.text(key).to_pylist()
        table.refuse(np.array([not name for name in ids]), key, "is empty. Every row needs an id.")
        families = table.text(family).to_pylist() if family and family != key else None
        people = Samples.named(ids, families)
        people.refuse_duplicates(table)
        rows = samples.rows_in(people, path)
        matched = np.count_nonzero(rows >= 0)
        if matched <= _ALMOST_NOTHING * min(len(samples), len(people)):
            raise DataError(
                f"{path}: only {matched:,} ids in column {key} match the genotypes. It has ids "
                f"such as '{ids[0]}' and they have '{samples.ids[0]}'. Use one style of id, in a "
                "column named IID."
            )
        ledger.info(f"{path}: {matched:,} of its {len(table):,} rows match a genotyped sample.")
        if list_others:
            ledger.drop("sample", people.apart_from(rows).labels, "no genotypes")
        keys = {key, *map(table.find, _PEDIGREE)}
        return PeopleTable(table, rows, [name for name in table.names if name not in keys])

    def missing(self, name: str) -> Bools:
        """For each genotyped sample."""
        table = self.table
        absent = np.isnan(table.numbers(name)) if table.is_numeric(name) else table.missing(name)
        return absent[self.rows] | (self.rows < 0)

    def sex(self) -> Ints:
        codes = sex_codes(self.table, self.table.find("sex", "gender"))
        return np.where(self.rows < 0, UNKNOWN, codes[self.rows])


def _id_column(table: Table, samples: Samples) -> str:
    """The first column, unless one that is named like an id matches as many samples.

    Row numbers or family ids may come first, and match numbered samples by accident.
    """
    named = [name for name in map(table.find, _ID_NAMES) if name and name != table.find("FID")]
    ids = set(samples.ids)
    candidates = [*sorted(named, key=table.names.index), table.names[0]]
    return max(candidates, key=lambda name: len(ids.intersection(table.text(name).to_pylist())))


def _read_named(path: Path, ids: set[str], ledger: Ledger) -> Table:
    """A file that starts with a person, as PLINK 1's do, gets the names IID, COLUMN3 and so on."""
    start = [] if is_parquet(path) else re.findall(r'[^\s,;"]+', "".join(first_lines(path)[:1]))[:2]
    if ids.isdisjoint(start) or {name.upper() for name in start} & {"FID", "IID", "#FID", "#IID"}:
        return read_table(path, ledger, expect=_ID_NAMES)
    table = read_table(path, ledger, header=False)
    found = [len(ids.intersection(table.text(name).to_pylist())) for name in table.names[:2]]
    names = ["FID", "IID"] if len(table.names) > 2 and found[1] >= found[0] else ["IID"]
    names += [f"COLUMN{k + 1}" for k in range(len(names), len(table.names))]
    ledger.info(f"{path} has no header, so its columns are called {', '.join(names)}.")
    return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
