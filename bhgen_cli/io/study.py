"""Joins genotypes, trait and covariates into one study of the people who have all three."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints, Text
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.genotypes import GenotypeOptions, GenotypeSource, open_genotypes
from bhgen_cli.io.genotypes.samples import FEMALE, MALE, UNKNOWN, Samples
from bhgen_cli.io.parts import Shard
from bhgen_cli.io.people import PeopleTable
from bhgen_cli.io.tables import encode_columns
from bhgen_cli.io.traits import TraitOptions, choose_trait, read_trait
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.regression import Design, fit_null
from bhgen_cli.text import take
from bhgen_cli.variants import Variants

# A trait that covariates fit this closely leaves nothing for genotypes to explain.
_NOTHING_LEFT = 1e-6


@dataclass(frozen=True)
class Study:
    """People are in the order of the genotype file. A binary trait is 0 or 1."""

    genotypes: GenotypeSource
    trait: Floats
    binary: bool
    trait_name: str
    roles: dict[str, Text]
    numbers: dict[str, Floats]
    design: Design

    @property
    def ids(self) -> list[str]:
        return self.genotypes.samples.labels

    @property
    def design_on_x(self) -> Design:
        """With sex as a covariate, unless it is unknown or already among them."""
        sex = self.genotypes.samples.sex
        if (sex == UNKNOWN).all():
            return self.design
        columns = np.column_stack([self.design.covariates, sex == MALE, sex == UNKNOWN])
        return Design.of(columns, [*self.design.names, "SEX=male", "SEX=unknown"])

    def design_for(self, variants: Variants) -> Design:
        return self.design_on_x if variants.on_x().any() else self.design

    def subset(self, mask: Bools) -> Study:
        return replace(
            self,
            genotypes=self.genotypes.take_samples(np.flatnonzero(mask)),
            trait=self.trait[mask],
            roles={role: take(values, mask) for role, values in self.roles.items()},
            numbers={role: values[mask] for role, values in self.numbers.items()},
            design=Design.of(self.design.covariates[mask], self.design.names),
        )


class _Roster:
    """Who is still in the study. Each person is listed under the first reason to leave."""

    def __init__(self, samples: Samples, ledger: Ledger) -> None:
        self._labels, self._ledger = np.array(samples.labels, dtype=object), ledger
        self.kept = np.ones(len(samples), np.bool_)
        self.reasons: list[str] = []

    def drop(self, leaves: Bools, reason: str) -> None:
        if (gone := leaves & self.kept).any():
            self._ledger.drop("sample", self._labels[gone], reason)
            self.reasons.append(f"{gone.sum():,} dropped for: {reason}")
            self.kept &= ~gone

    def explain(self) -> str:
        return f" ({'; '.join(self.reasons)})" if self.reasons else ""


def load_study(
    genotype_options: GenotypeOptions,
    options: TraitOptions,
    ledger: Ledger,
    roles: Mapping[str, str] | None = None,
    shard: Shard | None = None,
    numeric_roles: Mapping[str, str] | None = None,
) -> Study:
    """Roles name further columns of the trait table that everyone needs: strata, an offset."""
    source = open_genotypes(genotype_options, ledger, shard)
    filtered = bool(genotype_options.keep or genotype_options.remove)
    pheno = _open_table(options.pheno, source.samples, ledger, filtered)
    covar = pheno
    if options.covar and options.covar != options.pheno:
        covar = PeopleTable.read(options.covar, source.samples, ledger, list_others=False)
    roles, numeric_roles = roles or {}, numeric_roles or {}
    role_columns = {r: pheno.table.require(name) for r, name in {**roles, **numeric_roles}.items()}
    named = [covar.table.require(name) for name in options.covar_name]
    taken = [*role_columns.values(), *(named if covar is pheno else [])]
    trait_name = choose_trait(pheno, options, taken)
    trait, binary = read_trait(pheno, trait_name, options, ledger)
    covariates = _choose_covariates(
        covar, options, named, [trait_name, *role_columns.values()], ledger
    )
    covar = replace(covar, table=covar.table.without_minus_nine(covariates, ledger))

    roster = _Roster(source.samples, ledger)
    roster.drop(pheno.rows < 0, f"not in {pheno.table.path.name}")
    roster.drop(np.isnan(trait), f"{trait_name} is missing")
    for role, name in role_columns.items():
        roster.drop(pheno.table.missing(name)[pheno.rows], f"{role} ({name}) is missing")
    with_trait = roster.kept.copy()
    if covariates:
        roster.drop(covar.rows < 0, f"not in {covar.table.path.name}")
    for name in covariates:
        roster.drop(covar.missing(name), f"covariate {name} is missing")
    rows = np.flatnonzero(roster.kept)
    _check_trait(trait[rows], trait_name, binary, roster)
    if binary:
        _report_uneven_loss(trait[with_trait], roster.kept[with_trait], ledger)

    design = _design(covar, covariates, rows, ledger)
    _check_design(design, trait[rows], binary, trait_name)
    sex = _sex(source.samples, [pheno, covar])
    source = replace(source, samples=replace(source.samples, sex=sex)).take_samples(rows)
    table = pheno.table.take(pheno.rows[rows])
    labels = {role: table.text(role_columns[role]) for role in roles}
    numbers = {role: table.numbers(role_columns[role]) for role in numeric_roles}
    study = Study(source, trait[rows], binary, trait_name, labels, numbers, design)
    _describe(study, ledger)
    return study


def _open_table(path: Path | None, samples: Samples, ledger: Ledger, filtered: bool) -> PeopleTable:
    if path:
        return PeopleTable.read(path, samples, ledger, list_others=not filtered)
    if samples.table is None:
        raise UsageError("A VCF holds no trait. Give a table of traits with --pheno.")
    return PeopleTable.of_plink(samples.table)


def _choose_covariates(
    covar: PeopleTable, options: TraitOptions, named: list[str], reserved: list[str], ledger: Ledger
) -> list[str]:
    names = list(dict.fromkeys(named or (covar.value_columns if options.covar else [])))
    barred = {covar.table.find(name) for name in reserved}
    for name in barred.intersection(names):
        ledger.info(f"{name} has another role in this analysis, so it is not a covariate.")
    return [name for name in names if name not in barred]


def _check_trait(trait: Floats, name: str, binary: bool, roster: _Roster) -> None:
    if not len(trait):
        raise DataError(f"No samples are left to analyse{roster.explain()}.")
    if np.ptp(trait) == 0:
        lack = f"no {'controls' if trait[0] else 'cases'}" if binary else "one value only"
        raise DataError(
            f"The trait {name} has {lack} among the {len(trait):,} samples left{roster.explain()}."
        )


def _report_uneven_loss(trait: Floats, kept: Bools, ledger: Ledger) -> None:
    controls, cases = (np.mean(~kept[trait == status]) for status in (0, 1))
    if abs(cases - controls) > 0.1:
        ledger.warn(
            f"Covariates are missing for {cases:.0%} of cases and {controls:.0%} of controls, who "
            "are left out. Check that this is not a fault in the table."
        )


def _design(covar: PeopleTable, names: list[str], rows: Ints, ledger: Ledger) -> Design:
    if not names:
        return Design.of(np.empty((len(rows), 0)), [])
    table = covar.table.take(covar.rows[rows])
    for name in names:
        if not table.is_numeric(name) and len(table.text(name).unique()) > max(len(rows) / 2, 10):
            raise DataError(
                f"{table.path}: the covariate {name} is text that differs for most people, like an "
                "id. Choose the covariates with --covar-name."
            )
    columns, values = encode_columns(table, names)
    design = Design.of(values, columns)
    if unused := [name for name in columns if name not in design.names]:
        ledger.warn(
            f"Covariates left out as constant or collinear with earlier ones: {', '.join(unused)}."
        )
    return design


def _check_design(design: Design, trait: Floats, binary: bool, name: str) -> None:
    n, q = design.matrix.shape
    if n < q + 2:
        raise DataError(f"Only {n} samples are left, too few for {q - 1} covariates and a variant.")
    if q > 1:
        residuals = fit_null(design.matrix, trait, binary).residuals
        if residuals.std() < _NOTHING_LEFT * trait.std():
            strongest = np.argmax(np.abs(design.matrix[:, 1:].T @ (trait - trait.mean())))
            raise DataError(
                f"The covariates predict {name} perfectly (most of all {design.names[strongest]}), "
                "so genotypes can add nothing. Choose the covariates with --covar-name."
            )


def _sex(samples: Samples, tables: list[PeopleTable]) -> Ints:
    """From the PLINK file or, failing that, from a `sex` column whose coding is not in doubt."""
    sex = samples.sex
    for people in tables:
        found = people.sex()
        if (found == MALE).any() and (found == FEMALE).any():
            sex = np.where(sex == UNKNOWN, found, sex)
    return sex


def _describe(study: Study, ledger: Ledger) -> None:
    n, cases = len(study.trait), int(study.trait.sum())
    ledger.count("samples", n)
    kind = "quantitative"
    if study.binary:
        ledger.count("cases", cases)
        ledger.count("controls", n - cases)
        kind = f"{cases:,} cases, {n - cases:,} controls"
    covariates = ", ".join(study.design.names) or "none"
    ledger.info(f"{n:,} samples. Trait: {study.trait_name} ({kind}). Covariates: {covariates}.")
