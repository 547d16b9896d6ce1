"""The matched sets and offsets of a case-control study."""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.errors import DataError
from bhgen_cli.io.genotypes import GenotypeOptions
from bhgen_cli.io.study import Study, load_study
from bhgen_cli.io.traits import TraitOptions
from bhgen_cli.ledger import Ledger
from bhgen_cli.options import option
from bhgen_cli.text import to_numpy


@dataclass(frozen=True)
class MatchingOptions:
    """Matching"""

    strata: str | None = option(
        None, "Column of --pheno that names each matched set. Default: no matching.", metavar="COL"
    )
    offset: str | None = option(
        None, "Column of --pheno added to the log odds, such as a log weight.", metavar="COL"
    )


@dataclass(frozen=True)
class MatchedStudy:
    """`stratum` numbers the sets, each of which has a case and a control. None is no matching."""

    study: Study
    stratum: Ints | None
    offset: Floats


def load_matched_study(
    genotypes: GenotypeOptions, traits: TraitOptions, options: MatchingOptions, ledger: Ledger
) -> MatchedStudy:
    study = load_study(
        genotypes,
        traits,
        ledger,
        roles={"strata": options.strata} if options.strata else None,
        numeric_roles={"offset": options.offset} if options.offset else None,
    )
    if not study.binary:
        raise DataError(
            f"The trait {study.trait_name} is quantitative, but this model is for cases and "
            "controls. Choose a binary trait with --pheno-name."
        )
    if options.strata:
        study = _drop_uninformative_sets(study, options.strata, ledger)
    return MatchedStudy(
        study,
        _stratum(study) if options.strata else None,
        study.numbers.get("offset", np.zeros(len(study.trait))),
    )


def _stratum(study: Study) -> Ints:
    return to_numpy(study.roles["strata"].dictionary_encode().indices).astype(np.int64)


def _drop_uninformative_sets(study: Study, column: str, ledger: Ledger) -> Study:
    stratum = _stratum(study)
    sizes, cases = np.bincount(stratum), np.bincount(stratum, study.trait)
    informative = (cases > 0) & (cases < sizes)
    if not informative.any():
        raise DataError(
            f"None of the {len(sizes):,} sets in {column} has both a case and a control. "
            "--strata must name the column that a case shares with its controls."
        )
    ids = np.array(study.ids, dtype=object)
    ledger.drop("sample", ids[cases[stratum] == 0], f"its matched set ({column}) has no case")
    ledger.drop(
        "sample", ids[(cases == sizes)[stratum]], f"its matched set ({column}) has no control"
    )
    kept = informative[stratum]
    n, n_cases = int(kept.sum()), int(cases[informative].sum())
    for name, number in {"samples": n, "cases": n_cases, "controls": n - n_cases}.items():
        ledger.counts[name] = number
    ledger.count("matched sets", int(informative.sum()))
    ledger.info(
        f"{informative.sum():,} matched sets hold {n_cases:,} cases and {n - n_cases:,} controls."
    )
    return study if kept.all() else study.subset(kept)
