"""The people in a genotype file, and how the ids in other files find them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Bools, Ints
from bhgen_cli.errors import DataError
from bhgen_cli.io.tables import Table, read_lines
from bhgen_cli.ledger import Ledger

UNKNOWN, MALE, FEMALE = 0, 1, 2
_SEXES = dict.fromkeys(("1", "1.0", "m", "male", "males"), MALE)
_SEXES |= dict.fromkeys(("2", "2.0", "f", "female", "females"), FEMALE)


def sex_codes(table: Table, name: str | None) -> Ints:
    """PLINK's coding. With no such column, everyone's sex is unknown."""
    written = table.text(name).to_pylist() if name else [""] * len(table)
    return np.array([_SEXES.get(value.lower(), UNKNOWN) for value in written], np.int64)


@dataclass(frozen=True)
class Samples:
    """`table` is the .fam or .psam, a row for each sample, where there is one."""

    ids: list[str]
    families: list[str] | None
    sex: Ints
    table: Table | None = None

    @staticmethod
    def named(ids: list[str], families: list[str] | None = None) -> Samples:
        return Samples(ids, families, np.full(len(ids), UNKNOWN))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def ids_repeat(self) -> bool:
        return len(set(self.ids)) < len(self.ids)

    @cached_property
    def full_names(self) -> list[str]:
        """FID and IID, with a tab between them."""
        if self.families is None:
            return self.ids
        return [f"{family}\t{name}" for family, name in zip(self.families, self.ids, strict=True)]

    @property
    def labels(self) -> list[str]:
        """The ids, after their family's only where that is needed to tell them apart."""
        return (
            [name.replace("\t", " ") for name in self.full_names] if self.ids_repeat else self.ids
        )

    def take(self, rows: Ints) -> Samples:
        return Samples(
            [self.ids[row] for row in rows],
            None if self.families is None else [self.families[row] for row in rows],
            self.sex[rows],
            None if self.table is None else self.table.take(rows),
        )

    def apart_from(self, rows: Ints) -> Samples:
        """Those whom `rows`, which may hold -1, does not pick."""
        picked = np.bincount(rows[rows >= 0], minlength=len(self))
        return self.take(np.flatnonzero(picked == 0))

    def refuse_duplicates(self, table: Table) -> None:
        if not self.ids_repeat:
            return
        seen: dict[str, int] = {}
        for row, name in enumerate(self.full_names):
            if seen.setdefault(name, row) != row:
                raise DataError(
                    f"{table.where(row)}: duplicate sample {name.expandtabs(1)}, first on line "
                    f"{table.lines[seen[name]]}. Keep one row for each person."
                )

    def rows_in(self, other: Samples, path: Path) -> Ints:
        """Each sample's row in `other`, which was read from `path`, or -1."""
        ambiguous = self.ids_repeat or other.ids_repeat
        if ambiguous and self.families is not None and other.families is not None:
            return _lookup(self.full_names, other.full_names)
        if not ambiguous and self.ids == other.ids:
            return np.arange(len(self))
        by_id = _lookup(self.ids, other.ids)
        # PLINK names the samples of the VCFs that it writes FID_IID.
        joined = _lookup(*([n.replace("\t", "_") for n in s.full_names] for s in (self, other)))
        if np.count_nonzero(joined >= 0) > np.count_nonzero(by_id >= 0):
            return joined
        if ambiguous:
            raise DataError(
                f"{path} cannot be matched to the genotypes: there are duplicate IIDs in different "
                "families, and one side has no FID. Give both FID and IID, or make the ids unique."
            )
        return by_id

    def listed_in(self, path: Path, ledger: Ledger) -> Bools:
        """Who is in a --keep or --remove file, whose lines are IID or FID IID."""
        lines = [line.strip() for line in read_lines(path, ledger) if line.strip()]
        rows = [[f.strip('"') for f in re.split(r"\s*[\t,;]\s*|\s+", line)] for line in lines]
        pairs = [row[:2] for row in rows if len(row) > 1]
        readings = [
            (self.full_names, ["\t".join(pair) for pair in pairs]),
            (self.ids, lines),
            (self.ids, ["_".join(pair) for pair in pairs]),
        ]
        if not (self.ids_repeat and pairs):
            readings += [(self.ids, [pair[1] for pair in pairs]), (self.ids, [r[0] for r in rows])]
        listed = max((_lookup(*reading) >= 0 for reading in readings), key=np.count_nonzero)
        ledger.info(
            f"{path}: {listed.sum():,} of its {len(lines):,} lines name a genotyped sample."
        )
        if lines and not listed.any():
            ledger.warn(
                f"{path} names none of the samples: it has '{lines[-1][:40]}', and the genotypes "
                f"have ids such as '{self.ids[0]}'."
            )
        return listed


def _lookup(names: Sequence[str], among: Sequence[str]) -> Ints:
    rows = {name: row for row, name in enumerate(among)}
    return np.array([rows.get(name, -1) for name in names], np.int64)
