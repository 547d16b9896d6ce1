"""Reads a file of association results, and accounts for the rows that cannot be used."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from bhgen_cli.errors import DataError
from bhgen_cli.io.matching.keys import hash_text
from bhgen_cli.io.sumstats.dialects import HEADER, Dialect, find_dialect, parse_overrides
from bhgen_cli.io.sumstats.gwas_vcf import GwasVcf
from bhgen_cli.io.sumstats.metadata import with_metadata
from bhgen_cli.io.sumstats.statistics import SumStats, derive
from bhgen_cli.io.tables import Table, read_table_batches
from bhgen_cli.io.tables.cells import as_mask, matches
from bhgen_cli.io.tables.read import ShortRow, map_batches
from bhgen_cli.io.vcf_sites import is_vcf
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.special import z_from_neg_log10_p
from bhgen_cli.parallel import ordered_map
from bhgen_cli.resources import PROGRAM_BYTES, require_memory
from bhgen_cli.text import take
from bhgen_cli.variants import with_codes_named

# Published files do hold the odd damaged line. More than this, and the layout itself is in doubt.
MOST_SHORT_ROWS = 0.01
_BYTES_A_ROW = 250
# The rows of a PLINK or REGENIE file that test the variant rather than a covariate.
VARIANT_TESTS = ("(?i:ADD)", "ALLELIC", "ADD-(CONDTL|WGR|WGR-.*)|DOM|REC|HET")
# GWAS-SSF fixes its first columns. Its 25 is not PLINK's, which is the ends of X.
SSF_START = ["chromosome", "base_pair_location", "effect_allele", "other_allele"]
SSF_CODES = {"23": "X", "24": "Y", "25": "MT"}


def read_sumstats(path: Path, columns: tuple[str, ...], ledger: Ledger) -> SumStats:
    """`columns` holds ROLE=COLUMN pairs for names that no known program uses."""
    overrides = parse_overrides(columns)
    vcf = GwasVcf(path, ledger) if is_vcf(path) else None
    batches = vcf.batches() if vcf else _table_batches(path, (*overrides.values(), *HEADER), ledger)
    first = next(batches, None)
    if first is None:
        raise _no_results(path)
    dialect = find_dialect(first, overrides)
    if vcf:
        dialect = replace(dialect, binary=vcf.binary)
    else:
        roles = ", ".join(f"{role}={name}" for role, name in dialect.columns.items())
        ledger.info(f"{path} is read as {roles}.")
    tested = _variant_tests(chain([first], batches), dialect, ledger)
    derived = map_batches(partial(derive, dialect=dialect), tested, ledger)
    stats = SumStats.concat([_usable(part, ledger) for part in derived], ledger.threads)
    if not len(stats):
        raise _no_results(path)
    if first.names[: len(SSF_START)] == SSF_START:
        chromosome = with_codes_named(stats.variants.chromosome, SSF_CODES)
        stats = replace(stats, variants=replace(stats.variants, chromosome=chromosome))
        stats = with_metadata(stats, path, ledger)
    _bound_zero_p_values(path, stats, ledger)
    _report_copies(path, stats, ledger)
    _check_consistency(path, stats, ledger)
    return stats


def _no_results(path: Path) -> DataError:
    return DataError(f"{path} has no row with a usable result. Check the step that wrote it.")


def _table_batches(path: Path, header: tuple[str, ...], ledger: Ledger) -> Iterator[Table]:
    short: list[ShortRow] = []
    n_rows = last_line = 0
    for batch in read_table_batches(path, ledger, header, short_rows=short):
        n_rows += len(batch)
        last_line = batch.lines[-1] if len(batch) else last_line
        if len(short) > MOST_SHORT_ROWS * n_rows:
            raise short[0].error
        what = f"Reading {n_rows:,} or more rows of {path}"
        require_memory(PROGRAM_BYTES + _BYTES_A_ROW * n_rows, what, "Give the job more.")
        yield batch
    if short and short[-1].line > last_line:
        raise DataError(
            f"{path}, line {short[-1].line}: the last row is truncated. Copy the file again."
        )
    if short:
        ledger.warn(f"{len(short):,} damaged row(s) are left out. The first: {short[0].error}")
        names = [
            next((c for c in row.cells if c.startswith("rs")), f"line {row.line}") for row in short
        ]
        ledger.drop("variant", names, "its row of summary statistics lacks fields")


def _variant_tests(batches: Iterator[Table], dialect: Dialect, ledger: Ledger) -> Iterator[Table]:
    column, pattern = dialect.columns.get("test"), None
    for batch in batches:
        if column and len(batch):
            tests = batch.text(column)
            pattern = pattern or next((p for p in VARIANT_TESTS if matches(tests, p).any()), ".*")
            wanted = matches(tests, pattern)
            if not wanted.all():
                ledger.count("rows of other tests", int((~wanted).sum()))
                batch = batch.take(wanted)
        yield batch


def _usable(stats: SumStats, ledger: Ledger) -> SumStats:
    named, tested = as_mask(pc.is_valid(stats.variants.id)), ~np.isnan(stats.abs_z)
    if named.all() and tested.all():
        return stats
    ledger.drop("variant", ["."] * int((~named).sum()), "has neither an id nor a position")
    ledger.drop("variant", take(stats.variants.id, named & ~tested), "has no usable test statistic")
    return stats.take(named & tested)


def _bound_zero_p_values(path: Path, stats: SumStats, ledger: Ledger) -> None:
    """A p-value of 0 has underflowed or been rounded: all we know is that it beats the others."""
    zero = np.isinf(stats.abs_z)
    if zero.any():
        bound = stats.neg_log10_p[~zero].max(initial=0)
        stats.neg_log10_p[zero] = bound + 1
        stats.abs_z[zero] = z_from_neg_log10_p(stats.neg_log10_p[zero])
        stats.z[zero] = np.sign(stats.z[zero]) * stats.abs_z[zero]
        ledger.warn(
            f"{path}: {zero.sum():,} p-value(s) are 0, with no z or standard error beside them. "
            "They are read as a tenth of the file's smallest other p-value."
        )


def _report_copies(path: Path, stats: SumStats, ledger: Ledger) -> None:
    """Copies are kept: to a model they are variants in perfect LD, which any study has."""
    variants = stats.variants
    ids, alleles = ordered_map(hash_text, [variants.id, variants.alt], ledger.threads)
    ordered = np.sort(ids + 3 * alleles)
    n_copies = (ordered[1:] == ordered[:-1]).sum()
    if n_copies:
        ledger.info(f"{path}: {n_copies:,} row(s) repeat an id and effect allele. All are kept.")


def _check_consistency(path: Path, stats: SumStats, ledger: Ledger) -> None:
    """Columns that contradict each other mean that one is not what its name says."""
    sample = stats.take(slice(None, None, 1 + len(stats) // 20_000))
    clear = (sample.abs_z > 0.5) & ~np.isnan(sample.beta) & ~np.isnan(sample.standard_error)
    if clear.sum() < 10:
        return
    with np.errstate(over="ignore"):
        ratio = np.median(
            (np.abs(sample.beta) / sample.standard_error)[clear] / sample.abs_z[clear]
        )
    if ratio > 2 and (sample.beta[clear] > 0).all() and 0.7 < np.median(sample.beta[clear]) < 1.4:
        raise DataError(
            f"{path}: the betas are all near 1 and contradict the p-values, so they are probably "
            "odds ratios. Name their column as odds_ratio=COLUMN."
        )
    if not 0.75 < ratio < 1.33:
        ledger.warn(
            f"{path}: beta / standard_error is typically {ratio:.2g} times the z of the p-value. "
            "Check that the columns belong together and that the p-values are two-sided."
        )
