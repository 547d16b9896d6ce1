"""Gathers annotations from every file, fills their gaps and removes what is redundant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Singles
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.annotations.join import join_tables
from bhgen_cli.io.annotations.sources import Source, open_table, track_name
from bhgen_cli.io.annotations.vcf_fields import open_vcf
from bhgen_cli.io.intervals import Intervals, refuse_plink_bed
from bhgen_cli.io.tables.cells import name_key
from bhgen_cli.io.vcf_sites import OWN_VCF, is_vcf, own_vcfs
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.annotations import BLOCK_ROWS, Annotations
from bhgen_cli.options import option
from bhgen_cli.parallel import for_each, ordered_map, slices
from bhgen_cli.resources import require_memory
from bhgen_cli.variants import Variants


@dataclass(frozen=True)
class AnnotationOptions:
    """Annotations"""

    annot: tuple[Path, ...] = option(
        (),
        "Variant annotations: a table keyed by variant_id or position, a BED track, a REGENIE "
        "annotation file or an annotated VCF. 'vcf' reads INFO, CSQ or ANN from the input VCF.",
        metavar="FILE",
        keywords=(OWN_VCF,),
    )
    annot_name: tuple[str, ...] = option(
        (), "The columns or VCF fields to use, if not all. Tracks are always used.", metavar="A,B"
    )


def read_annotations(
    options: AnnotationOptions, variants: Variants, ledger: Ledger, vcf_paths: Sequence[Path] = ()
) -> Annotations:
    """One row for each of `variants`. Without --annot there are no columns."""
    if not options.annot:
        if options.annot_name:
            raise UsageError("--annot-name picks columns of --annot. Give both, or neither.")
        return Annotations.none(len(variants))
    groups = _open_all(options, tuple(vcf_paths), ledger)
    n_columns = sum(1 if isinstance(g, Intervals) else len(g[0].columns) for g in groups)
    require_memory(
        len(variants) * (8 * n_columns + 200),
        f"{n_columns:,} annotations of {len(variants):,} variants",
        cure="Choose fewer with --annot-name.",
    )
    columns: dict[str, Singles] = {}
    for group in groups:
        if isinstance(group, Intervals):
            _add(columns, {track_name(group.path): _cover(group, variants, ledger)}, group.path)
        else:
            _add(
                columns,
                join_tables(group, variants, bool(options.annot_name), ledger),
                group[0].path,
            )
    return _without_redundant(_assemble(columns, len(variants), ledger), ledger)


def _open_all(
    options: AnnotationOptions, vcf_paths: tuple[Path, ...], ledger: Ledger
) -> list[list[Source] | Intervals]:
    """Tracks, and tables grouped by their columns: one file a chromosome makes one table."""
    wanted = options.annot_name
    groups: list[list[Source] | Intervals] = []
    stacks: dict[frozenset[str], list[Source]] = {}
    found = set()
    for path in _paths(options.annot, vcf_paths):
        refuse_plink_bed(path)
        source = (open_vcf if is_vcf(path) else open_table)(path, wanted, ledger)
        if isinstance(source, Intervals):
            groups.append(source)
            found.add(name_key(track_name(path)))
        elif source.columns:
            stack = stacks.setdefault(frozenset(source.columns), [])
            groups += [] if stack else [stack]
            stack.append(source)
            found.update(map(name_key, source.columns))
        else:
            ledger.warn(f"{path} has none of the annotations in use.")
    absent = [name for name in wanted if name_key(name) not in found]
    if absent:
        raise DataError(
            f"--annot-name {absent[0]} is not a column or field of "
            f"{', '.join(map(str, options.annot[:3]))}. Check its spelling against the header."
        )
    return groups


def _paths(given: tuple[Path, ...], vcf_paths: tuple[Path, ...]) -> Iterator[Path]:
    for path in dict.fromkeys(given):
        yield from own_vcfs("--annot", vcf_paths) if str(path) == OWN_VCF else [Path(path)]


def _cover(track: Intervals, variants: Variants, ledger: Ledger) -> Singles:
    track.check_overlap(variants, ledger)
    elsewhere = (~track.on_listed_chromosomes(variants)).sum()
    if 10 * elsewhere > len(variants):
        ledger.warn(
            f"{track.path} has no region on the chromosomes of {elsewhere:,} variants, "
            "which all count as outside it."
        )
    return track.covers(variants).astype(np.float32)


def _add(columns: dict[str, Singles], new: dict[str, Singles], path: Path) -> None:
    repeated = [name for name in new if name in columns]
    if repeated:
        raise DataError(
            f"{path}: another file also gives the annotation {repeated[0]}. Rename one."
        )
    columns.update(new)


def _fill_gaps(values: Singles) -> tuple[bool, int]:
    """With 0 in a 0/1 column, and the mean in any other. Says whether it is 0/1, and how many."""
    missing = np.isnan(values)
    binary = bool(((values == 0) | (values == 1) | missing).all())
    if n_missing := int(np.count_nonzero(missing)):
        values[missing] = 0 if binary else values[~missing].mean(dtype=np.float64)
    return binary, n_missing


def _assemble(columns: dict[str, Singles], n_variants: int, ledger: Ledger) -> Annotations:
    found = dict(
        zip(columns, ordered_map(_fill_gaps, columns.values(), ledger.threads), strict=True)
    )
    if gaps := [f"{name} ({n_missing:,})" for name, (_, n_missing) in found.items() if n_missing]:
        ledger.info(f"Missing annotations become 0 in 0/1 columns, else the mean: {_some(gaps)}.")
    matrix = np.empty((n_variants, len(columns)), np.float32)

    def transpose(rows: slice) -> None:
        matrix[rows] = np.array([values[rows] for values in columns.values()]).T

    for_each(transpose, slices(n_variants, BLOCK_ROWS) if columns else [], ledger.threads)
    columns.clear()
    return Annotations(list(found), matrix, np.array([b for b, _ in found.values()], np.bool_))


def _without_redundant(annotations: Annotations, ledger: Ledger) -> Annotations:
    constant, collinear = annotations.redundant(ledger.threads)
    for removed, why in (constant, "constant"), (collinear, "collinear with earlier ones"):
        if removed.any():
            names = [annotations.names[i] for i in np.flatnonzero(removed)]
            ledger.warn(f"Annotations left out because they are {why}: {_some(names)}.")
    annotations = annotations.columns(~(constant | collinear))
    ledger.count("annotations", len(annotations.names))
    ledger.info(f"Annotations used: {_some(annotations.names) or 'none'}.")
    return annotations


def _some(names: list[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
