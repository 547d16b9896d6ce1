"""What each program calls its columns, and which allele its effects refer to."""

from dataclasses import dataclass

from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io import variant_columns
from bhgen_cli.io.matching.keys import PLACE_IN_ID
from bhgen_cli.io.tables import Table
from bhgen_cli.io.tables.cells import matches, name_key

# Each role is named as in GWAS-SSF. Earlier names win.
ALIASES = {
    "variant_id": variant_columns.ID,
    "chromosome": variant_columns.CHROMOSOME,
    # GENPOS is a base pair to REGENIE but centimorgans to BOLT-LMM, which also has BP.
    "base_pair_location": (*variant_columns.POSITION, "genpos"),
    "effect_allele": ("ea", "a1", "allele1", "tested_allele", "inc_allele", "alt", "coded_allele"),
    "other_allele": (
        *("non_effect_allele", "nea", "oa", "omitted", "ax", "a2", "allele0", "allele2"),
        *("dec_allele", "a0", "ref"),
    ),
    "beta": ("b", "effect", "log_odds", "log(or)", "logor", "effect_size", "estimate"),
    "odds_ratio": ("or", "hazard_ratio", "hr"),
    "standard_error": (
        "se",
        "log(or)_se",
        "stderr",
        "sebeta",
        "beta_se",
        "stderrlogor",
        "std_error",
    ),
    "ci_lower": ("l95", "or_95l"),
    "ci_upper": ("u95", "or_95u"),
    "z": ("zscore", "z_stat", "z_value", "t_stat"),
    "chisq": ("chi2", "chisq_bolt_lmm", "chisq_bolt_lmm_inf"),
    "p_value": (
        *("p", "pval", "p_bolt_lmm", "p_bolt_lmm_inf", "p_wald", "p_lrt", "p_score", "p_linreg"),
        "frequentist_add_pvalue",
    ),
    "neg_log_10_p_value": (
        *("log10p", "neg_log10_p", "lp", "mlogp", "mlog10p", "neglog10_pval", "-log10(p)"),
        *("log(p)", "logp"),
    ),
    "effect_allele_frequency": (
        *("eaf", "a1freq", "freq1", "freq_a1", "af1", "af", "frq", "freq", "alt_freq", "af_alt"),
        "effect_allele_freq",
    ),
    "maf": ("minor_af",),
    "n": (
        "obs_ct",
        "nmiss",
        "n_total",
        "total_n",
        "sample_size",
        "totalsamplesize",
        "n_obs",
        "neff",
    ),
    "n_cases": ("n_case", "nca", "ncas", "case_ct"),
    "n_controls": ("n_control", "n_ctrl", "nco", "ncon", "ctrl_ct"),
    "test": (),
}
HEADER = (*variant_columns.ID, "chromosome", "chr", "chrom", "p_value", "p", "beta")
STATISTICS = ("z", "chisq", "p_value", "neg_log_10_p_value")
# Columns that only a linear model, or only a logistic one, writes.
LINEAR = ("t_stat", "p_bolt_lmm_inf", "p_wald", "p_lrt")
LOGISTIC = ("or", "odds_ratio", "log(or)_se", "log(or)", "logor", "firth?")


@dataclass(frozen=True)
class Dialect:
    columns: dict[str, str]  # role to column
    # REF and ALT, where the other allele is whichever of them is not the effect allele.
    site_alleles: tuple[str, str] | None
    binary: bool | None


def parse_overrides(pairs: tuple[str, ...]) -> dict[str, str]:
    roles = {name_key(a): role for role, names in reversed(ALIASES.items()) for a in (*names, role)}
    overrides = {}
    for pair in pairs:
        role, _, column = (part.strip() for part in pair.partition("="))
        if name_key(role) not in roles or not column:
            raise UsageError(
                f"'{pair}' does not name a column. Write ROLE=COLUMN, where ROLE is one of: "
                f"{', '.join(ALIASES)}."
            )
        overrides[roles[name_key(role)]] = column
    return overrides


def find_dialect(table: Table, overrides: dict[str, str]) -> Dialect:
    unwanted = [role for role, column in overrides.items() if column.lower() == "none"]
    given = {r: table.require(column) for r, column in overrides.items() if r not in unwanted}
    found = {role: table.find(role, *names) for role, names in ALIASES.items()}
    found |= _exceptions(table, found) | dict.fromkeys(unwanted)
    # Naming the usual other allele as the effect allele swaps the two.
    alleles = ("effect_allele", "other_allele")
    if any(
        role in given and given[role] == found[other] for role, other in (alleles, alleles[::-1])
    ):
        found["effect_allele"], found["other_allele"] = (
            found["other_allele"],
            found["effect_allele"],
        )
    # Naming one form of a quantity rules out the file's other forms of it.
    for forms in ("beta", "odds_ratio"), STATISTICS:
        if given.keys() & set(forms):
            found |= dict.fromkeys(forms)
    columns = {role: name for role, name in found.items() if name and name not in given.values()}
    columns |= given
    _require_essentials(table, columns)
    ref, alt = table.find("ref"), table.find("alt", "alt1")
    by_site = ref and alt and "effect_allele" in columns and columns.get("other_allele", ref) == ref
    site_alleles = (ref, alt) if ref and alt and by_site and "other_allele" not in given else None
    return Dialect(columns, site_alleles, _is_binary(table, columns))


def _exceptions(table: Table, found: dict[str, str | None]) -> dict[str, str | None]:
    roles: dict[str, str | None] = {}
    if table.find("AC_Allele2", "AF_Allele2"):  # SAIGE reports the effect of its second allele
        roles["effect_allele"], roles["other_allele"] = table.find("Allele2"), table.find("Allele1")
        roles["effect_allele_frequency"] = table.find("AF_Allele2")
    if table.find("var", "varT", "Score", "ytx"):  # there Tstat is a score or a t, not a z
        roles["z"] = table.find("z", "zscore")
    if "NMISS" in table.names:  # PLINK 1
        roles["z"] = found["z"] or table.find("STAT", "T")
    if (
        found["n"] or ""
    ).lower() == "n_miss":  # GEMMA counts the missing, where PLINK's NMISS counts the rest
        roles["n"] = table.find("n_obs")
    if table.find("Zscore") and not found["n"]:  # METAL
        roles["n"] = table.find("Weight")
    if table.find("post_mean"):  # in bhgen's tables the interval is the posterior's
        roles["ci_lower"] = roles["ci_upper"] = None
    of_alt = name_key(found["effect_allele_frequency"] or "") in ("altfreq", "afalt")
    if of_alt and name_key(found["effect_allele"] or "") != "alt":
        roles["effect_allele_frequency"], roles["maf"] = None, found["effect_allele_frequency"]
    ids, rsids = found["variant_id"], table.find("rsid", "rsids")
    if ids and rsids and found["base_pair_location"]:
        # An id that repeats the position says nothing new, and other files know the rs number.
        spelled = matches(table.text(ids)[:100], PLACE_IN_ID).all()
        if spelled and not table.missing(rsids).all():
            roles["variant_id"] = rsids
    return roles


def _require_essentials(table: Table, columns: dict[str, str]) -> None:
    has_effect = columns.keys() & {"beta", "odds_ratio"}
    if not (
        columns.keys() & set(STATISTICS)
        or (has_effect and columns.keys() & {"standard_error", "ci_lower"})
    ):
        lacks, example = "p-value, z, or effect with standard error", "p_value"
    elif not ("variant_id" in columns or {"chromosome", "base_pair_location"} <= columns.keys()):
        lacks, example = "variant id or position", "variant_id"
    else:
        return
    raise DataError(
        f"{table.path} has no {lacks} among its columns: {table.listing()}.\n"
        f"Name them with --sumstats-columns or --prior-gwas-columns, as in {example}=COLUMN."
    )


def _is_binary(table: Table, columns: dict[str, str]) -> bool | None:
    def filled(name: str | None) -> bool:
        """The GWAS Catalog's files have every column, with NA in those that do not apply."""
        return name is not None and not table.missing(name).all()

    if any(map(filled, (columns.get("odds_ratio"), *map(table.find, LOGISTIC)))):
        return True
    is_saige = table.find("AC_Allele2", "AF_Allele2")
    is_plink_linear = "NMISS" in table.names and "beta" in columns and table.find("T")
    if (table.find(*LINEAR) and not is_saige) or is_plink_linear:
        return False
    if filled(columns.get("n_cases")):
        return True
    if table.find("p_perm", "pp_null") and not table.find("n_cases"):  # bhgen's own
        return False
    is_plink_logistic = table.find("Z_STAT") and table.find("OBS_CT")
    return True if is_plink_logistic or table.find("AF_case", "AF_cases") else None
