"""Which column is the trait, and what its values mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.people import PeopleTable
from bhgen_cli.io.tables import Table
from bhgen_cli.ledger import Ledger
from bhgen_cli.options import option

_CASE_WORDS = ("case", "cases", "affected", "yes", "true")
_CONTROL_WORDS = ("control", "controls", "ctrl", "unaffected", "no", "false")


@dataclass(frozen=True)
class TraitOptions:
    """Trait and covariates"""

    pheno: Path | None = option(None, "Table of traits, keyed by IID. Default: the .fam or .psam.")
    pheno_name: str | None = option(
        None, "The trait's column, if there are several.", metavar="COL"
    )
    trait_type: Literal["auto", "binary", "quantitative"] = option(
        "auto", "auto takes 0/1, 1/2 and case/control as binary."
    )
    covar: Path | None = option(None, "Table of covariates; text columns are categories.")
    covar_name: tuple[str, ...] = option(
        (), "Columns of --covar, or else of --pheno. Default: all of --covar.", metavar="A,B"
    )


def choose_trait(people: PeopleTable, options: TraitOptions, taken: Sequence[str]) -> str:
    table = people.table
    if options.pheno_name:
        return table.require(options.pheno_name)
    candidates = [name for name in people.value_columns if name not in taken]
    if len(candidates) > 1:
        candidates = [name for name in candidates if name != table.find("sex")]
    if not candidates:
        raise DataError(f"{table.path} has no trait column. Give a table of traits with --pheno.")
    if len(candidates) > 1:
        raise UsageError(
            f"{table.path} has several columns that could be the trait "
            f"({', '.join(candidates[:12])}). Choose one with --pheno-name."
        )
    return candidates[0]


def read_trait(
    people: PeopleTable, name: str, options: TraitOptions, ledger: Ledger
) -> tuple[Floats, bool]:
    """Each genotyped sample's value (NaN if missing), and whether the trait is binary.

    The coding is judged on the whole table, so that filtering samples cannot change it.
    """
    table = people.table.without_minus_nine([name], ledger)
    if table.is_numeric(name):
        values, binary = _from_numbers(table, name, options.trait_type, people.is_plink, ledger)
    elif options.trait_type == "quantitative":
        values, binary = table.numbers(name), False
    else:
        values, binary = _from_words(table, name, ledger), True
    return np.where(people.rows < 0, np.nan, values[people.rows]), binary


def _from_words(table: Table, name: str, ledger: Ledger) -> Floats:
    words = np.array([(word or "").lower() for word in table.labels(name).to_pylist()])
    cases, controls = np.isin(words, _CASE_WORDS), np.isin(words, _CONTROL_WORDS)
    unknown = ~cases & ~controls & (words != "")
    table.refuse(unknown, name, "is neither a number, case nor control. Recode the trait as 0/1.")
    if cases.any():
        ledger.info(f"{name} is binary: '{words[cases][0]}' is a case.")
    return np.where(cases | controls, cases, np.nan)


def _from_numbers(
    table: Table, name: str, trait_type: str, is_plink: bool, ledger: Ledger
) -> tuple[Floats, bool]:
    values = table.numbers(name)
    levels = set(values[~np.isnan(values)].tolist())
    if not levels:
        cure = "Give a table of traits with --pheno." if is_plink else "Check the column."
        raise DataError(f"{table.path}: the trait {name} is missing for everyone. {cure}")
    if trait_type == "quantitative" or (trait_type == "auto" and not levels <= {0, 1, 2}):
        return values, False
    table.refuse(
        ~np.isin(values, (0, 1, 2)) & ~np.isnan(values), name, "is not 0/1, 1/2 or case/control."
    )
    if levels <= {0, 1}:
        ledger.info(f"{name} is binary: 1 is a case and 0 a control.")
        return values, True
    if 0 in levels and trait_type == "auto" and not is_plink:
        raise DataError(
            f"{table.path}: {name} holds both 0 and 2. Say --trait-type binary (2 is a case, 1 a "
            "control and 0 missing) or --trait-type quantitative."
        )
    zero = ", and 0 is missing" if 0 in levels else ""
    ledger.info(f"{name} is binary: 2 is a case and 1 a control{zero}.")
    return np.where(values == 0, np.nan, values - 1), True
