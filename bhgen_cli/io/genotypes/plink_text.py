"""PLINK's lists of samples (.fam, .psam) and variants (.bim, .pvar)."""

from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Bools, Ints, Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.genotypes.samples import Samples, sex_codes
from bhgen_cli.io.paths import require_file
from bhgen_cli.io.tables import Table
from bhgen_cli.io.tables.cells import nullify
from bhgen_cli.ledger import Ledger
from bhgen_cli.parallel import ordered_map, slices
from bhgen_cli.text import index_in, text, to_numpy, unchunked
from bhgen_cli.variants import Variants, with_codes_named

_FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"]
_BIM_COLUMNS = ["CHROM", "ID", "CM", "POS", "ALT", "REF"]
_OPTIONAL_COLUMNS = ("PHENO1", "CM")
# Arrow's text columns hold 2 GB, which is some 60 million lines of a .bim.
_LARGEST_FILE = 2**31 - 1
_LINES_AT_ONCE = 1 << 16


def _read_lines(path: Path, ledger: Ledger) -> tuple[Text, Ints]:
    """The lines that are not blank, and their numbers."""
    require_file(path, ledger)
    with pa.input_stream(path) as stream:
        content = stream.read_buffer()
    if content.size > _LARGEST_FILE:
        raise DataError(f"{path} is over the limit of 2 GB. Give one file a chromosome.")
    offsets = pa.py_buffer(np.array([0, content.size], np.int32))
    whole = pa.StringArray.from_buffers(1, offsets, content)
    try:
        whole.validate(full=True)
    except pa.ArrowInvalid:
        raise DataError(f"{path} is not UTF-8 text. Save it as plain text.") from None
    lines = pc.utf8_trim(pc.split_pattern(whole, "\n").flatten(), "\ufeff \t\r")
    used = pc.not_equal(lines, "")
    return lines.filter(used), np.flatnonzero(to_numpy(used)) + 1


def _read_columns(path: Path, default_names: list[str], ledger: Ledger) -> Table:
    """Unlike a user's table, these have a fixed form, so nothing about them is guessed.

    PLINK would ignore a row's extra fields. They are refused: a space in an id shifts the rest.
    """
    lines, numbers = _read_lines(path, ledger)
    n_header = int(np.argmin(np.append(to_numpy(pc.starts_with(lines, "#")), False)))
    first = lines[n_header - 1].as_py() if n_header else ""
    has_header = first.startswith(("#FID", "#IID", "#CHROM"))
    names = list(takewhile("FORMAT".__ne__, first[1:].split())) if has_header else default_names
    if has_header or first.startswith("##"):  # otherwise a family's id starts with #
        lines, numbers = lines[n_header:], numbers[n_header:]
    split = pc.ascii_split_whitespace
    if has_header and "INFO" in names and "\t" in first:  # INFO may hold spaces
        split = partial(pc.split_pattern, pattern="\t")
    pieces = slices(len(lines), _LINES_AT_ONCE)
    fields = pa.chunked_array(list(ordered_map(lambda p: split(lines[p]), pieces, ledger.threads)))
    widths = to_numpy(pc.list_value_length(fields))
    usual = int(np.bincount(widths, minlength=1).argmax())
    if not has_header and usual == len(names) - 1:
        names = [name for name in names if name not in _OPTIONAL_COLUMNS]
    elif names is _FAM_COLUMNS:  # GEMMA keeps further traits here
        names = [*names, *(f"PHENO{k + 2}" for k in range(usual - len(names)))]
    if (wrong := widths != max(usual, len(names))).any():
        row = np.argmax(wrong)
        raise DataError(
            f"{path}, line {numbers[row]}: expected {max(len(names), usual)} columns "
            f"({' '.join(names)}) but found {widths[row]}."
        )
    columns = ordered_map(
        lambda k: unchunked(pc.list_element(fields, k)), range(len(names)), ledger.threads
    )
    return Table(path, dict(zip(names, columns, strict=True)), numbers)


def read_samples(path: Path, ledger: Ledger) -> Samples:
    table = _read_columns(path, _FAM_COLUMNS, ledger)
    if not len(table):
        raise DataError(f"{path} has no samples.")
    for name in set(table.names) - {"FID", "IID"}:  # NONE is PLINK's missing category
        table.columns[name] = nullify(table.text(name), ["NONE"])
    ids, sex = table.text(table.require("IID")).to_pylist(), table.find("SEX")
    families = table.text("FID").to_pylist() if "FID" in table.names else None
    samples = Samples(ids, families, sex_codes(table, sex), table)
    samples.refuse_duplicates(table)
    return samples


class VariantList(NamedTuple):
    """A variant for each ALT allele. It is allele number `allele` of record `record`."""

    variants: Variants
    passed: Bools
    record: Ints
    allele: Ints


def read_variants(path: Path, ledger: Ledger) -> VariantList:
    table = _read_columns(path, _BIM_COLUMNS, ledger)
    chromosome, ids, ref, alt = (
        table.text(table.require(n)) for n in ("CHROM", "ID", "REF", "ALT")
    )
    position = np.maximum(table.integers(table.require("POS")), 0)
    variants = Variants(with_codes_named(chromosome), position, ids, ref, alt)
    passed, record = np.ones(len(table), np.bool_), np.arange(len(table))
    if "FILTER" in table.names:
        passed = index_in(table.text("FILTER"), text(["PASS", "."])) >= 0
    if path.suffix != ".bim" and pc.match_substring(alt, ",").true_count:
        alleles = pc.split_pattern(alt, ",")
        record = to_numpy(pc.list_parent_indices(alleles)).astype(np.int64)
        sites = variants.take(record)
        variants = Variants(
            sites.chromosome, sites.position, sites.id, sites.ref, alleles.flatten()
        )
    allele = 1 + np.arange(len(record)) - np.searchsorted(record, record)
    return VariantList(variants.with_default_ids(), passed[record], record, allele)
