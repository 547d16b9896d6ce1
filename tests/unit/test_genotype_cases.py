"""The odd genotype files of the shared cases, each with its known answer."""

import json

import numpy as np
import pytest

from bhgen_cli.errors import DataError
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.io.genotypes import GenotypeOptions, open_genotypes
from bhgen_cli.io.genotypes.reader import Request
from bhgen_cli.ledger import Ledger
from tests.helpers import SHARED

_ANSWERS = SHARED / "cases" / "expected.json"
EXPECTED = json.loads(_ANSWERS.read_text()) if _ANSWERS.exists() else {}
READABLE = EXPECTED.get("genotypes", {})
REFUSED = {k: v for k, v in EXPECTED.get("refused", {}).items() if k.startswith(("vcf", "plink"))}


def source_of(path, ledger=None, **options):
    flag = {".bed": "bfile", ".pgen": "pfile"}.get(path.suffix, "vcf")
    return open_genotypes(GenotypeOptions(**{flag: (path,)}, **options), ledger or Ledger())


def unfiltered(source, dosages=False):
    """Every row of the file, also those that an analysis would drop."""
    request = Request(source.columns[0], dosages, None, None, lambda size: None)
    blocks = []
    for piece in source.readers[0].pieces(request):
        sites = piece(Ledger())
        if len(sites.variants):
            calls, _ = sites.decode(np.arange(len(sites.variants)))
            blocks.append(GenotypeBlock.of(sites.variants, source.n_samples, calls))
    return GenotypeBlock.concat(blocks)


@pytest.mark.parametrize("name", READABLE)
def test_file_gives_its_genotypes(shared, name):
    answer = READABLE[name]
    source = source_of(shared / "cases" / name)
    assert source.samples.ids == answer["samples"]
    if name in ("vcf/header_only.vcf", "vcf/tetraploid.vcf", "vcf/cut_in_last_call.vcf"):
        with pytest.raises(DataError, match=r"has no variants|ploidy above 2|truncated"):
            source.read_all()
        return
    block = unfiltered(source)
    assert block.variants.position.tolist() == [v["pos"] for v in answer["variants"]]
    assert block.variants.chromosome.to_pylist() == [v["chrom"] for v in answer["variants"]]
    assert block.variants.ref.to_pylist() == [v["ref"] for v in answer["variants"]]
    counts = np.array(answer["alt_counts"], float)
    ploidy = np.array(answer.get("ploidy", 2), float)
    np.testing.assert_array_equal(block.dense(missing="nan"), counts * 2 / ploidy)
    if "dosage" in answer:
        dosages = unfiltered(source, dosages=True).dosages
        np.testing.assert_allclose(dosages, np.array(answer["dosage"], float), atol=1e-4)


@pytest.mark.parametrize("name", REFUSED)
def test_bad_file_is_refused_with_its_cause(shared, name):
    path, ledger = shared / "cases" / name, Ledger()
    try:
        source_of(path, ledger).read_all()
        assert REFUSED[name].get("or_warn")
        message = " ".join(ledger.warnings)
    except DataError as error:
        message = str(error)
    keyword = REFUSED[name]["keyword"]
    assert keyword.lower() in message.replace(str(path.with_suffix("")), "").lower()


@pytest.mark.parametrize("case", EXPECTED.get("regions", []), ids=lambda case: case["region"])
def test_region_holds_the_records_that_start_in_it(shared, case):
    block = source_of(shared / "cases" / case["file"], region=case["region"]).read_all()
    assert block.variants.position.tolist() == case["pos"]


def test_damage_is_noticed_when_reading_by_region(shared):
    with pytest.raises(DataError, match="corrupt"):
        source_of(shared / "cases/vcf/damaged_block.vcf.gz", region="2").read_all()


@pytest.mark.parametrize("name", ["vcf/haploid_x.vcf", "plink/chrom_codes.bed"])
def test_haploid_calls_count_once_in_a_frequency(shared, name):
    block = source_of(shared / "cases" / name, region="X").read_all()
    assert block.frequency[0] == pytest.approx(4 / 6)


def test_dosages_need_no_genotypes(shared):
    block = source_of(shared / "cases/vcf/dosage_only.vcf", dosage=True).read_all()
    np.testing.assert_array_equal(block.dosages[0], [0.25, 0.75, 1.75, np.nan])


def test_real_vcf_and_bed_agree(shared):
    vcf, bed = (
        source_of(shared / "data/1kg-eur-lct" / name).read_all()
        for name in ("LCT.vcf.gz", "LCT.bed")
    )
    swapped = np.array(vcf.variants.alt.to_pylist()) != np.array(bed.variants.alt.to_pylist())
    assert swapped.sum() == 112
    counts = bed.dense(missing="nan")
    np.testing.assert_array_equal(
        vcf.dense(missing="nan"), np.where(swapped[:, None], 2 - counts, counts)
    )


@pytest.mark.parametrize(
    "name",
    [
        "1kg-chr20-seq/unphased.bcf",
        "hapmap-exome-chr22/hapmap_exome_chr22.vcf.gz",
        "snpeff-ann/test57.vcf",
    ],
)
def test_real_files_read_as_htslib_reads_them(shared, name):
    from cyvcf2 import VCF

    rows = []
    for record in VCF(str(shared / "data" / name)):
        alleles = record.genotype.array()[:, :-1]
        scale = 2 / (alleles != -2).sum(axis=1)
        for alt in range(1, max(len(record.ALT), 1) + 1):
            copies = (alleles == alt).sum(axis=1) * scale
            rows.append(np.where((alleles == -1).any(axis=1), np.nan, copies))
    block = unfiltered(source_of(shared / "data" / name))
    np.testing.assert_array_equal(block.dense(missing="nan"), rows)


def test_valid_vcfs_are_read_or_refused_for_a_true_reason(shared):
    paths = sorted((shared / "data/vcf-spec-passed").rglob("*.vcf"))
    assert len(paths) == 73
    reasons = (
        "has no samples",
        "has no variants",
        "left to analyse",
        "ploidy above",
        "no GT field",
    )
    for path in paths:
        try:
            assert len(source_of(path).read_all())
        except DataError as error:
            assert any(reason in str(error) for reason in reasons), error
