"""Linkage scans, placed in base pairs or, with a genetic map, in centimorgans."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Floats, Text
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.tables import Table, read_table
from bhgen_cli.io.tables.cells import matches
from bhgen_cli.io.variant_columns import CHROMOSOME
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.special import LN10, log_normal_cdf, normal_quantile
from bhgen_cli.text import index_in, text
from bhgen_cli.variants import Variants, chromosome_key

_LOD = ("lod", "lod_score", "lods")
_P_VALUE = ("p_value", "p", "pval")
_BASE_PAIRS = ("base_pair_location", "bp", "position(bp)", "pos_bp", "physical_position")
_CENTIMORGANS = ("cm", "genetic_map(cm)", "map(cm)", "position(cm)", "pos_cm", "centimorgans")
_EITHER = ("pos", "position", "location")
# MERLIN lists each analysis in one table, under one of these columns.
_ANALYSIS = ("analysis", "model", "trait", "phenotype")
_MOST_CENTIMORGANS = 1000
_MOST_MORGANS = 4
# A parametric LOD can be −∞ and a p-value can be 1. Both mean no linkage, as this does.
_LOWEST_LOD = -20.0


@dataclass(frozen=True)
class Track:
    """For each chromosome, increasing positions and a value at each."""

    points: dict[str, tuple[Floats, Floats]]

    @staticmethod
    def of(chromosome: Text, position: Floats, value: Floats) -> Track:
        """Values at one position are averaged."""
        names = pc.unique(chromosome)
        codes, points = index_in(chromosome, names), {}
        for code, name in enumerate(names.to_pylist()):
            rows = codes == code
            places, place = np.unique(position[rows], return_inverse=True)
            points[name] = places, np.bincount(place, value[rows]) / np.bincount(place)
        return Track(points)

    def at(self, chromosome: Text, position: Floats) -> Floats:
        """Interpolated linearly; NaN beyond a chromosome's ends."""
        codes, values = index_in(chromosome, text(self.points)), np.full(len(position), np.nan)
        for code, (places, known) in enumerate(self.points.values()):
            rows = codes == code
            values[rows] = np.interp(position[rows], places, known, np.nan, np.nan)
        return values


@dataclass(frozen=True)
class LinkageScan:
    """`lod` runs along base pairs, or along centimorgans if there is a `genetic_map`."""

    lod: Track
    genetic_map: Track | None

    def neg_log10_p(self, variants: Variants) -> Floats:
        """Of the one-sided test at each variant; NaN outside the scan."""
        chromosome = chromosome_key(variants.chromosome.fill_null(""))
        position = np.where(variants.position > 0, variants.position, np.nan)
        if self.genetic_map:
            position = self.genetic_map.at(chromosome, position)
        lod = np.where(np.isnan(position), np.nan, self.lod.at(chromosome, position))
        return np.abs(log_normal_cdf(-np.sign(lod) * np.sqrt(2 * LN10 * np.abs(lod)))) / LN10


def read_linkage(
    paths: Sequence[Path], maps: Sequence[Path], analysis: str | None, ledger: Ledger
) -> LinkageScan:
    """`analysis` picks one where a table holds several."""
    chromosomes, positions, lods, units = [], [], [], set()
    for path in paths:
        table = _scan_rows(read_table(path, ledger, (*_LOD, *_P_VALUE)), analysis, ledger)
        position, genetic = _positions(table, bool(maps), ledger)
        if genetic and not maps:
            raise DataError(
                f"{path} gives positions in centimorgans. Add --genetic-map FILE, on the genome "
                "build of the variants, or give base pairs in a column base_pair_location."
            )
        chromosomes.append(_chromosomes(table, table.require(*CHROMOSOME)))
        positions.append(position)
        lods.append(_lods(table))
        units.add(genetic)
    if maps and units != {True}:
        raise UsageError("--genetic-map is for a scan in centimorgans, but this is in base pairs.")
    lod = Track.of(pa.concat_arrays(chromosomes), np.concatenate(positions), np.concatenate(lods))
    return LinkageScan(lod, _read_maps(maps, ledger) if maps else None)


def _chromosomes(table: Table, name: str) -> Text:
    table.refuse(table.missing(name), name, "is missing. Fill it in, or remove the row.")
    # 999 is X in the tables of MINX, MERLIN's program for that chromosome.
    return chromosome_key(pc.replace_substring_regex(table.text(name), "^999$", "X"))


def _statistic(table: Table) -> str:
    return table.require(*_LOD, *_P_VALUE)


def _scan_rows(table: Table, analysis: str | None, ledger: Ledger) -> Table:
    if (label := table.find("label")) and table.find("zscore"):
        # MERLIN opens each chromosome with the extremes that the statistic could reach.
        table = table.take(~matches(table.text(label), "min|max"))
    table = _one_analysis(table, analysis, ledger)
    absent = np.isnan(table.numbers(_statistic(table), finite=False))
    if absent.all():
        raise DataError(f"{table.path} has no linkage results. Check the step that wrote it.")
    if absent.any():
        ledger.info(f"{table.path}: {absent.sum():,} rows with no result are skipped.")
    return table.take(~absent)


def _one_analysis(table: Table, wanted: str | None, ledger: Ledger) -> Table:
    column = table.find(*_ANALYSIS)
    names = pc.unique(table.text(column)).to_pylist() if column else []
    if column is None or (len(names) <= 1 and wanted is None):
        return table
    chosen = [name for name in names if name == wanted]
    if wanted is None and len({name.rpartition("[")[0] for name in names}) == 1:
        chosen = [name for name in names if name.upper().endswith("[ALL]")]
    if len(chosen) != 1:
        raise DataError(
            f"{table.path} holds the analyses {', '.join(map(repr, names[:10]))}. "
            "Choose one with --linkage-analysis."
        )
    ledger.info(f"{table.path}: using the analysis '{chosen[0]}'.")
    return table.take(index_in(table.text(column), text(chosen)) == 0)


def _lods(table: Table) -> Floats:
    name = _statistic(table)
    values = table.numbers(name, finite=False)
    if table.find(*_LOD):
        table.refuse(values > 1e6, name, "is too large for a LOD score. Correct it.")
    else:
        outside = (values <= 0) | (values > 1)
        table.refuse(outside, name, "is not above 0 and at most 1. Correct it, or give a lod.")
        z = -normal_quantile(values)
        values = z * np.abs(z) / (2 * LN10)
    return np.maximum(values, _LOWEST_LOD)


def _present(table: Table, name: str) -> Floats:
    values = table.numbers(name)
    table.refuse(np.isnan(values), name, "is missing. Fill it in, or remove the row.")
    return values


def _positions(table: Table, has_map: bool, ledger: Ledger) -> tuple[Floats, bool]:
    """The positions, and whether they are centimorgans."""
    physical, genetic = table.find(*_BASE_PAIRS), table.find(*_CENTIMORGANS)
    if physical and not (genetic and has_map):
        return table.integers(physical).astype(np.float64), False
    if genetic and (has_map or not table.find(*_EITHER)):
        return _present(table, genetic), True
    name = table.require(*_BASE_PAIRS, *_EITHER)
    values = _present(table, name)
    if values.max() > _MOST_CENTIMORGANS:
        return table.integers(name).astype(np.float64), False
    if table.find("hlod") and values.max() < _MOST_MORGANS:
        ledger.info(f"{table.path}: {name} is read as morgans, as in MERLIN's parametric table.")
        values = 100 * values
    return values, True


def _read_maps(paths: Sequence[Path], ledger: Ledger) -> Track:
    points: dict[str, tuple[Floats, Floats]] = {}
    for path in paths:
        for name, (places, centimorgans) in _read_map(path, ledger).points.items():
            if name in points:
                raise DataError(f"{path} maps chromosome {name} again. Give one map for each.")
            if (np.diff(centimorgans) < -1e-6).any():
                where = places[1 + np.argmin(np.diff(centimorgans))]
                raise DataError(
                    f"{path}: centimorgans fall at {name}:{where:.0f}. A genetic map must not; "
                    "check the columns, and remove markers that are out of order."
                )
            points[name] = places, centimorgans
    return Track(points)


def _read_map(path: Path, ledger: Ledger) -> Track:
    table = read_table(path, ledger, (*_CENTIMORGANS, *_BASE_PAIRS), header=None)
    if table.names[0] != "1":
        chromosome = table.require(*CHROMOSOME)
        physical, genetic = table.require(*_BASE_PAIRS, *_EITHER), table.require(*_CENTIMORGANS)
    elif len(table.names) in (4, 6):
        chromosome, genetic, physical = "1", "3", "4"
    else:
        raise DataError(
            f"{path} is not a PLINK .map or .bim. Give it a header that names the columns "
            "chromosome, base_pair_location and cm."
        )
    table = table.take(table.integers(physical) > 0)
    centimorgans = _present(table, genetic)
    if not centimorgans.any():
        raise DataError(f"{path} has no centimorgans other than 0. Give a real genetic map.")
    if centimorgans.max() > _MOST_CENTIMORGANS:
        raise DataError(f"{path}: column {genetic} is too large for centimorgans. Check its order.")
    places = table.integers(physical).astype(np.float64)
    return Track.of(_chromosomes(table, chromosome), places, centimorgans)
