"""The table of pools: their names, status, sizes, alignment files and covariates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.errors import DataError
from bhgen_cli.io.people import PeopleTable
from bhgen_cli.io.tables import Table, encode_columns, read_table
from bhgen_cli.io.traits import TraitOptions, read_trait
from bhgen_cli.kernels.pool_quadrature import MAX_COVARIATES
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.pool.study import MAX_CHROMOSOMES, Pools
from bhgen_cli.models.regression import Design

NO_COVARIATES = "none"
_CHOOSE = f"Choose covariates with --covar-name A,B, or give --covar-name {NO_COVARIATES}."


@dataclass(frozen=True)
class Manifest:
    """Everything but `listed` is of the pools that are analysed."""

    path: Path
    listed: list[str]
    rows: Ints  # into `listed`
    people: Ints
    pools: Pools
    alignments: list[Path] | None

    @property
    def names(self) -> list[str]:
        return [self.listed[row] for row in self.rows]

    def columns_in(self, found: Sequence[str], source: Path, ledger: Ledger) -> Ints:
        """Where each analysed pool is among the pools of a file."""
        place = {name: index for index, name in enumerate(found)}
        if absent := [name for name in self.names if name not in place]:
            raise DataError(
                f"Pool {_some(absent)} of {self.path} is missing from {source}, which has "
                f"{_some(found) or 'none'}. Correct the name, or remove the row."
            )
        if others := [name for name in found if name not in self.listed]:
            ledger.warn(f"Pool {_some(others)} of {source} is missing from {self.path}: left out.")
            ledger.drop("sample", others, "not in the manifest")
        return np.array([place[name] for name in self.names])


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def read_manifest(path: Path, ploidy: int, covariates: Sequence[str], ledger: Ledger) -> Manifest:
    """With no `covariates` named, every column that has no other meaning is one."""
    table = read_table(path, ledger, expect=("pool", "status"))
    pool = table.require("pool", "pool_id", "pool_name")
    status, size = table.require("status"), table.require("size", "pool_size")
    bam = table.find("bam", "cram")
    listed = _pool_names(table, pool)
    trait, _ = read_trait(
        PeopleTable(table, np.arange(len(table)), [status]),
        status,
        TraitOptions(trait_type="binary"),
        ledger,
    )
    chosen = [name for name in table.names if name not in (pool, status, size, bam)]
    if covariates:
        chosen = [table.require(name) for name in covariates if name != NO_COVARIATES]
    names, values = encode_columns(table.without_minus_nine(chosen, ledger), chosen)

    has_status, has_covariates = ~np.isnan(trait), ~np.isnan(values).any(axis=1)
    ledger.drop("sample", np.compress(~has_status, listed).tolist(), "status is missing")
    lacking = np.compress(has_status & ~has_covariates, listed).tolist()
    ledger.drop("sample", lacking, "a covariate is missing")
    rows = np.flatnonzero(has_status & has_covariates)
    table, case = table.take(rows), trait[rows] == 1
    if case.all() or not case.any():
        cure = _CHOOSE if lacking else "Check its status column."
        raise DataError(f"{path} must have both case pools and control pools. {cure}")

    people = table.integers(size)
    table.refuse(people < 1, size, "is not a number of people.")
    table.refuse(people > MAX_CHROMOSOMES // ploidy, size, "is more people than a pool may hold.")
    design = _covariate_design(path, values[rows], names, case, ledger)
    pools = Pools(case, people * ploidy, design.matrix[:, 1:])
    ledger.info(
        f"{case.sum()} case pools ({people[case].sum():,} people) and {(~case).sum()} control "
        f"pools ({people[~case].sum():,} people), of ploidy {ploidy}."
    )
    ledger.count("pools", len(rows))
    files = [path.parent / Path(name) for name in table.text(bam).to_pylist()] if bam else None
    return Manifest(path, listed, rows, people, pools, files)


def _pool_names(table: Table, column: str) -> list[str]:
    names: list[str] = table.text(column).to_pylist()
    if not names:
        raise DataError(f"{table.path} has a header but no pools.")
    times = Counter(names)
    table.refuse(np.array([not name for name in names]), column, "is empty. Name every pool.")
    table.refuse(np.array([times[n] > 1 for n in names]), column, "is a duplicate. Rename one.")
    return names


def _covariate_design(
    path: Path, values: Floats, names: list[str], case: Bools, ledger: Ledger
) -> Design:
    design = Design.of(values, names)
    listing = _some(design.names)
    with_status = Design.of(np.column_stack([design.matrix[:, 1:], case]), [*design.names, ""])
    if "" not in with_status.names:
        raise DataError(f"{path}: the covariates ({listing}) determine status. {_CHOOSE}")
    if len(design.names) > MAX_COVARIATES:
        raise DataError(f"{path} has more than {MAX_COVARIATES} covariates. {_CHOOSE}")
    if unused := [name for name in names if name not in design.names]:
        ledger.warn(f"Covariate {_some(unused)} is constant or collinear, and is left out.")
    if design.names:
        ledger.info(f"Covariates: {listing}.")
    return design
