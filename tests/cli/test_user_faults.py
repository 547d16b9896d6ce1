"""Faults that users of other programs report, through every command that each could touch."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.helpers import table
from tests.unit.reader_helpers import tabbed, vcf
from tests.unit.test_genotype_cases import READABLE, REFUSED

N, K = 240, 12
SHORT = ["--iterations", 100, "--chains", 2]
COMMANDS = {
    "ibri": ["ibri", "--max-maf", 0.5, *SHORT],
    "scan": ["ibri", "--scan", "--max-maf", 0.5, *SHORT],
    "genepath": ["genepath", "--prune-r2", 1, *SHORT],
    "mixprior": ["mixprior"],
    "hlasso": ["hlasso"],
    "brsvd": ["brsvd"],
}
BY_GENE = ["ibri", "scan", "genepath"]
every_command = pytest.mark.parametrize("command", COMMANDS)


@dataclass(frozen=True)
class Study:
    sites: pd.DataFrame
    calls: np.ndarray
    people: pd.DataFrame
    genes: str

    def write(self, folder):
        records = (
            " ".join(map(str, [*site, ". . . GT", *calls]))
            for site, calls in zip(self.sites.to_numpy(), self.calls, strict=True)
        )
        (folder / "g.vcf").write_text(vcf("", *records, samples=" FORMAT " + " ".join(PEOPLE)))
        self.people.to_csv(folder / "people.tsv", sep="\t", index=False, na_rep="NA")
        (folder / "genes.txt").write_text(self.genes)

    def with_counts(self, row, counts):
        calls = self.calls.copy()
        calls[row] = diploid(counts)
        return replace(self, calls=calls)

    def with_people(self, **columns):
        return replace(self, people=self.people.assign(**columns))


def diploid(counts):
    return np.array(["0/0", "0/1", "1/1", "./."])[counts]


PEOPLE = [f"p{k}" for k in range(N)]
IDS = [f"rs{k}" for k in range(K)]
_rng = np.random.default_rng(10)
COUNTS = _rng.binomial(2, 0.12, (K, N))
AGE, NOISE = _rng.normal(size=(2, N))
LIABILITY = COUNTS[0] + 0.5 * AGE + NOISE
CASE = LIABILITY > 0.3
BASE = Study(
    pd.DataFrame({"chrom": "1", "pos": 1000 * np.arange(1, K + 1), "id": IDS}).assign(
        ref="A", alt="G"
    ),
    diploid(COUNTS),
    pd.DataFrame({"IID": PEOPLE, "case": CASE.astype(int), "level": LIABILITY, "age": AGE}),
    tabbed("variant_id gene", *(f"{name} G{k // 4}" for k, name in enumerate(IDS))),
)


@pytest.fixture
def analyse(inline, tmp_path):
    """Returns the table of variants or, for a status other than 0, the message."""

    def analyse(command, study, *options, status=0):
        study.write(tmp_path)
        # brsvd samples a binary trait, which would take most of these tests' time.
        inputs = ["--vcf", "g.vcf", "--pheno", "people.tsv"]
        inputs += ["--pheno-name", "level" if command == "brsvd" else "case"]
        inputs += ["--genes", "genes.txt"] if command in BY_GENE else []
        result = inline(*COMMANDS[command], *inputs, *options, "--out", "r", status=status)
        if status:
            assert not list(tmp_path.glob("*r.*"))
            return result.stderr.splitlines()[-1]
        variants = table(tmp_path / "r.variants.tsv")
        assert np.isfinite(variants.log10_bf).all()
        return variants

    return analyse


def dropped(folder, kind="variant"):
    rows = table(folder / "r.dropped.tsv")
    return rows[rows.kind == kind].set_index("id").reason.to_dict()


def warnings(folder):
    return " ".join(json.loads((folder / "r.run.json").read_text())["warnings"])


@every_command
def test_ref_is_the_minor_allele(analyse, command):
    sites = BASE.sites.copy()
    sites.loc[0, ["ref", "alt"]] = ["G", "A"]
    usual = analyse(command, BASE)
    swapped = analyse(command, replace(BASE.with_counts(0, 2 - COUNTS[0]), sites=sites))
    assert usual.log10_bf.idxmax() == 0
    if command in BY_GENE:
        pd.testing.assert_frame_equal(swapped, usual)
        return
    assert swapped.effect_allele[0] == "A"
    assert swapped.effect_allele_frequency[0] == pytest.approx(1 - COUNTS[0].mean() / 2)
    assert_allclose(swapped.log10_bf, usual.log10_bf, atol=2e-3)
    assert swapped.post_mean[0] == pytest.approx(-usual.post_mean[0], rel=2e-3)


def test_the_minor_allele_is_that_of_the_analysed_people(analyse, tmp_path):
    """ALT is rare in the file, and nearly fixed among those who are kept."""
    counts = np.zeros(N, int)
    counts[:60] = [1] * 3 + [2] * 57
    (tmp_path / "keep").write_text("\n".join(PEOPLE[:60]))
    found = analyse("ibri", BASE.with_counts(0, counts), "--keep", "keep", "--max-maf", 0.05)
    row = found.set_index("variant_id").loc["rs0"]
    assert (row.effect_allele, row.effect_allele_frequency) == ("A", 3 / 120)
    assert row.case_carriers + row.control_carriers == 3


def with_indels():
    """The first record holds two deletions, and the second an insertion."""
    sites = BASE.sites.copy()
    sites.loc[0, ["id", "ref", "alt"]] = [".", "CAA", "CA,C"]
    sites.loc[1, ["id", "ref", "alt"]] = [".", "A", "ATT"]
    calls = BASE.calls.copy()
    calls[0, np.flatnonzero(COUNTS[0] == 0)[:20]] = "0/2"
    return replace(BASE, sites=sites, calls=calls)


SPLIT = ["1:1000:CA:C", "chr1:1000:CAA:C", "1:2000:A:ATT"]
INDELS = ["1:1000:CAA:CA", "1:1000:CAA:C", "1:2000:A:ATT"]


@pytest.mark.parametrize("command", BY_GENE)
@pytest.mark.parametrize(
    "genes",
    [
        f"G0 var {' '.join(SPLIT)}\n",
        f"G0 1 1000 {','.join(SPLIT)}\n",
        "G0 1:1000_CA/C 1:1000_CAA/C 1:2000_A/ATT\n",
        tabbed("chr pos ref alt gene", *(f"{name.replace(':', ' ')} G0" for name in SPLIT)),
        "1 1000 2000 G0\n",
    ],
    ids=["saige", "regenie", "old saige", "table", "range"],
)
def test_indels_and_split_sites_find_their_gene(analyse, command, genes):
    assert analyse(command, replace(with_indels(), genes=genes)).variant_id.tolist() == INDELS


@pytest.mark.parametrize("command", ["ibri", "hlasso"])
def test_indels_and_split_sites_find_their_annotations(analyse, tmp_path, command):
    rows = [f"{name} G0 lof" for name in SPLIT] + [f"{name} G0 missense" for name in IDS[2:]]
    (tmp_path / "mask").write_text(tabbed(*rows))
    analyse(command, replace(with_indels(), genes="1 1 99999 G0\n"), "--annot", "mask")
    notes = json.loads((tmp_path / "r.run.json").read_text())["notes"]
    assert "mask matches 13 of 13 variants." in notes


@pytest.mark.parametrize("command", BY_GENE)
def test_a_group_file_in_another_order_with_absent_variants(analyse, tmp_path, command):
    groups = [f"G{g} var rs9{g}9 {' '.join(IDS[4 * g : 4 * g + 4][::-1])}" for g in (2, 0, 1)]
    usual = analyse(command, BASE)
    found = analyse(command, replace(BASE, genes=tabbed("ABSENT var rs77 rs78", *groups)))
    pd.testing.assert_frame_equal(found, usual)
    assert list(dropped(tmp_path, "gene")) == ["ABSENT"]


@every_command
def test_a_lone_singleton_and_a_variant_that_only_removed_people_carry(analyse, tmp_path, command):
    first_case = np.argmax(CASE[1:]) + 1
    study = BASE.with_counts(10, 1 * (np.arange(N) == first_case))
    study = study.with_counts(11, 1 * (np.arange(N) == 0))
    study = replace(study, genes=BASE.genes.replace("rs10\tG2", "rs10\tLONE"))
    (tmp_path / "remove").write_text("p0\n")
    found = analyse(command, study, "--remove", "remove").set_index("variant_id")
    assert list(found.index) == IDS[:11]
    assert dropped(tmp_path) == {"rs11": "monomorphic in the analysed samples"}
    # One carrier, who is a case in a balanced study, can at most double the likelihood.
    assert command == "brsvd" or abs(found.log10_bf["rs10"]) < 1
    if command in BY_GENE:
        lone = table(tmp_path / "r.genes.tsv").set_index("gene").loc["LONE"]
        assert lone.n_variants == 1
        assert abs(lone.log10_bf) < 0.4


@every_command
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--region", "2"], "12 removed by --region"),
        (["--min-maf", 0.4], "12 removed by --min-maf"),
        (["--extract", "people.tsv"], "12 removed by --extract"),
        (["--remove", "people.tsv"], "leaves no samples"),
    ],
)
def test_nothing_left_is_an_error(analyse, command, options, cause):
    assert cause in analyse(command, BASE, *options, status=1)


@pytest.mark.parametrize("command", BY_GENE)
def test_genes_that_hold_no_variant_are_an_error(analyse, command):
    assert "covers 0 of 12" in analyse(command, replace(BASE, genes="1 1 99 G\n"), status=1)


@every_command
def test_males_haploid_or_diploid_on_x(analyse, command):
    male = np.arange(N) % 2 == 0
    counts = np.where(male, 2 * (COUNTS > 0), COUNTS)
    study = BASE.with_people(sex=np.where(male, "M", "F"))
    study = replace(study, sites=BASE.sites.assign(chrom="chrX"), calls=diploid(counts))
    haploid = np.where(male, (counts // 2).astype(str), study.calls)
    found = analyse(command, study)
    pd.testing.assert_frame_equal(analyse(command, replace(study, calls=haploid)), found)
    assert_allclose(found.effect_allele_frequency, (counts / (1 + male)).sum(axis=1) / (1.5 * N))


@every_command
def test_covariates_collinear_or_on_wild_scales(analyse, tmp_path, command):
    other = np.cos(np.arange(N))
    usual = analyse(command, BASE.with_people(pc=other), "--covar-name", "age,pc")
    wild = BASE.with_people(age=1e12 + 1e9 * AGE, pc=1e-12 * other, total=AGE + other, one=1)
    found = analyse(command, wild, "--covar-name", "age,pc,total,one")
    assert "collinear with earlier ones: total, one" in warnings(tmp_path)
    assert_allclose(found.log10_bf, usual.log10_bf, atol=1e-3)


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "brsvd"])
def test_a_covariate_missing_only_for_cases(analyse, tmp_path, command):
    for_all = BASE.with_people(age=np.where(CASE, np.nan, AGE))
    message = analyse(command, for_all, "--covar-name", "age", status=1)
    assert "no cases" in message
    assert "covariate age is missing" in message
    lost = CASE & (np.arange(N) % 2 == 0)
    found = analyse(
        command, BASE.with_people(age=np.where(lost, np.nan, AGE)), "--covar-name", "age"
    )
    assert set(found.n) == {N - lost.sum()}
    assert len(dropped(tmp_path, "sample")) == lost.sum()
    assert "of cases and 0% of controls" in warnings(tmp_path)


@every_command
def test_genotypes_missing_more_often_in_cases(analyse, tmp_path, command):
    """The calls that are left are the same in cases and controls, so there is nothing to find."""
    counts = np.zeros(N, int)
    for group in (np.flatnonzero(CASE), np.flatnonzero(~CASE)):
        counts[group] = np.resize([0, 1, 1, 2, 0], len(group))
    counts[np.flatnonzero(CASE)[30:]] = -1
    found = analyse(command, BASE.with_counts(11, counts)).set_index("variant_id")
    if command in ("ibri", "scan"):
        assert "missing" in dropped(tmp_path)["rs11"]
    else:
        assert found.log10_bf["rs11"] < 0.3


@pytest.fixture
def annotate(analyse, inline, tmp_path):
    def annotate(command, name, content, status):
        (tmp_path / name).write_text(content)
        if command != "quantile-rank":
            return analyse(command, BASE, "--annot", name, status=status)
        BASE.sites.assign(p=np.linspace(0.01, 0.9, K)).to_csv(tmp_path / "p.csv", index=False)
        options = "--sumstats", "p.csv", "--annot", name, "--out", "r"
        return inline(command, *options, status=status).stderr

    return annotate


@pytest.mark.parametrize("command", ["ibri", "hlasso", "quantile-rank"])
@pytest.mark.parametrize(
    ("name", "header", "row", "cause"),
    [
        ("a.tsv", "chr pos score", lambda p: f"1 {p + 637} {p % 7}", "genome build"),
        ("a.tsv", "chr pos score", lambda p: f"1 {p - 1} {p % 7}", "off by one"),
        ("a.bed", "", lambda p: f"chr1 {p + 600} {p + 700}", "genome build"),
        ("a.bed", "", lambda p: f"chr1 {p} {p + 1}", "off by one"),
        ("a.bed", "", lambda p: f"chr1 {p} {p}", "off by one"),
    ],
)
def test_annotations_in_the_wrong_place(annotate, command, name, header, row, cause):
    assert cause in annotate(command, name, tabbed(header, *map(row, BASE.sites.pos)), status=1)


@pytest.fixture
def pools(inline, tmp_path):
    """Null sites in twenty pools of 25 people, read deeply enough to show their size."""
    rng = np.random.default_rng(11)
    share = rng.binomial(50, rng.uniform(0.1, 0.5, (600, 1)), (600, 20)) / 50
    alt = rng.binomial(400, share)
    rows = (f"1 {site + 1} A G P{pool} {400 - n} {n}" for (site, pool), n in np.ndenumerate(alt))
    header = "chromosome base_pair_location ref alt pool ref_count alt_count"
    (tmp_path / "counts.tsv").write_text(tabbed(header, *rows))

    def run(size, *options, status=0):
        manifest = (f"P{pool} {pool % 2} {size}" for pool in range(20))
        (tmp_path / "pools.tsv").write_text(tabbed("pool status size", *manifest))
        inputs = "--pools", "pools.tsv", "--counts", "counts.tsv"
        return inline("pool-test", *inputs, *options, "--out", "r", status=status).stderr

    return run


def test_pool_size_in_chromosomes(pools, tmp_path):
    assert "chromosomes instead of people" not in pools(25)
    right = table(tmp_path / "r.variants.tsv")
    assert "chromosomes instead of people" in pools(50)
    doubled = table(tmp_path / "r.variants.tsv")
    assert np.median(doubled.standard_error / right.standard_error) == pytest.approx(1, abs=0.03)


def test_no_pooled_site_left_is_an_error(pools, tmp_path):
    assert "removed by --region" in pools(25, "--region", 2, status=1)
    assert not list(tmp_path.glob("*r.*"))


def test_no_statistic_left_is_an_error(inline, tmp_path):
    BASE.sites.assign(beta=0.1, se=0.1).to_csv(tmp_path / "p.csv", index=False)
    for command in ("mixprior", "quantile-rank"):
        result = inline(command, "--sumstats", "p.csv", "--region", 2, "--out", "r", status=1)
        assert "removed by --region" in result.stderr
        assert not list(tmp_path.glob("*r.*"))


@pytest.mark.parametrize("command", ["mixprior", "ibri", "hlasso", "brsvd"])
@pytest.mark.parametrize("name", [*READABLE, *REFUSED])
def test_an_odd_genotype_file_is_analysed_or_refused(shared, inline, tmp_path, command, name):
    people = READABLE.get(name, {}).get("samples", ["S1", "S2", "S3", "S4"])
    traits = {"FID": READABLE.get(name, {}).get("fids", people), "IID": people}
    traits["y"] = np.resize([0.3, 1.7, -0.4, 2.9], len(people))
    pd.DataFrame(traits).to_csv(tmp_path / "y.tsv", sep="\t", index=False)
    flag = {".bed": "--bfile", ".pgen": "--pfile"}.get(Path(name).suffix, "--vcf")
    inputs = flag, shared / "cases" / name, "--pheno", "y.tsv", "--out", "r"
    result = inline(*COMMANDS[command], *inputs, status=None)
    if result.returncode:
        assert result.returncode == 1
        assert [path.name for path in tmp_path.iterdir()] == ["y.tsv"]
        return
    assert name in READABLE or REFUSED[name].get("or_warn")
    if name in READABLE:
        answer = READABLE[name]
        counts = np.array(answer["alt_counts"], float)
        alleles = np.array(answer.get("ploidy", 2), float) * ~np.isnan(counts)
        frequency = np.nansum(counts, axis=1) / np.maximum(np.nansum(alleles, axis=1), 1)
        expected = {}
        for site, f in zip(answer["variants"], frequency, strict=True):
            expected |= {(site["pos"], site["ref"], site["alt"]): f}
            expected |= {(site["pos"], site["alt"], site["ref"]): 1 - f}
        for row in (
            table(tmp_path / "r.variants.tsv").fillna({"base_pair_location": 0}).itertuples()
        ):
            key = row.base_pair_location, row.other_allele, row.effect_allele
            assert row.effect_allele_frequency == pytest.approx(expected[key])
