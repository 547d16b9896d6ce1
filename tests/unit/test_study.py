import numpy as np
import pytest

from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.genotypes import made_up_variants
from bhgen_cli.io.genotypes import GenotypeOptions, write
from bhgen_cli.io.study import load_study
from bhgen_cli.io.traits import TraitOptions
from bhgen_cli.ledger import Ledger

IDS = list("abcdefgh")
COUNTS = np.array([[0, 1, 2, 0, 1, 0, 0, 2]], np.int8)


def rows(header, *columns):
    lines = [header, *(" ".join(map(str, row)) for row in zip(*columns, strict=True))]
    return "\n".join(lines).replace(" ", "\t") + "\n"


@pytest.fixture
def load(tmp_path):
    def load(pheno, covar=None, ids=IDS, ledger=None, **options):
        write.write_vcf(tmp_path / "g.vcf", None, ids, made_up_variants(1), [COUNTS])
        for name, content in (("pheno", pheno), ("covar", covar)):
            if content:
                options[name] = tmp_path / name
                options[name].write_text(content)
        genotypes = GenotypeOptions(vcf=(tmp_path / "g.vcf",))
        return load_study(genotypes, TraitOptions(**options), ledger or Ledger())

    return load


@pytest.mark.parametrize("control, case", [(0, 1), (1, 2), ("Control", "CASE"), ("0.0", "1.0")])
def test_binary_codings(load, control, case):
    study = load(rows("IID y", IDS[::-1], [case, case, -9, control, "NA", control, case, control]))
    assert study.binary
    assert dict(zip(study.ids, study.trait, strict=True)) == dict(
        zip("abcegh", [0, 1, 0, 0, 1, 1], strict=True)
    )
    np.testing.assert_array_equal(study.genotypes.read_all().dense(), [[0, 1, 2, 1, 0, 2]])


def test_zero_beside_one_and_two_needs_a_trait_type(load):
    pheno = rows("IID y", IDS, [0, 1, 2, 1, 2, 1, 2, 0])
    with pytest.raises(DataError, match="--trait-type"):
        load(pheno)
    assert load(pheno, trait_type="binary").trait.tolist() == [0, 1, 0, 1, 0, 1]
    assert not load(pheno, trait_type="quantitative").binary


def test_covariates_are_joined_and_the_trait_is_never_one(load):
    trait, ledger = [0.3, 1.1, 2.7, 0.2, 5, 1.9, 3.3, 0], Ledger()
    covar = rows("FID IID y site age", IDS, IDS, trait, "uuuvvuuv", [1, 5, 2, "NA", 9, 4, 4, 7])
    study = load(rows("id y", IDS, trait), covar, ledger=ledger)
    assert study.design.names == ("site=v", "age")
    assert [(d.ids.to_pylist(), d.reason) for d in ledger.dropped] == [
        (["d"], "covariate age is missing")
    ]


def test_plinks_joined_vcf_names_match_fid_and_iid(load):
    study = load(rows("FID IID y", "FFFFGGGG", IDS, range(8)), ids=[f"F_{i}" for i in IDS])
    assert study.trait.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "pheno, options, message",
    [
        (rows("IID y", "ABCDEFGH", range(8)), {}, "ids such as 'A' and they have 'a'"),
        (rows("IID y", "aacdefgh", range(8)), {}, "line 3: duplicate sample a"),
        (rows("IID y", IDS, [1] * 8), {}, "no controls"),
        (rows("IID y", IDS, ["sick", "well"] * 4), {}, "'sick' in column y"),
        (rows("IID y z", IDS, [0, 1] * 4, [3, "NA"] * 4), {"covar_name": ("z",)}, "no cases.*z"),
        (rows("IID y z", IDS, [0, 1] * 4, [3, 5] * 4), {"covar_name": ("z",)}, "perfectly"),
    ],
)
def test_refusals_name_their_cause(load, pheno, options, message):
    with pytest.raises(DataError, match=message):
        load(pheno, **options)


@pytest.mark.parametrize("keys", [[IDS], [IDS, IDS], ["FFFFFFFF", IDS]])
def test_a_table_without_a_header_loses_no_row(load, keys):
    assert load(rows("", *keys, range(8)).lstrip()).trait.tolist() == list(range(8))


def test_several_candidate_traits_need_a_name(load):
    with pytest.raises(UsageError, match=r"y, z.*--pheno-name"):
        load(rows("IID y z", IDS, range(8), range(8)))


def test_males_count_once_on_x_however_the_file_writes_them(tmp_path):
    sexes = rows("IID y sex", IDS, [0.1, 2, 3, 1, 5, 2, 0, 4], "MMMMFFFF")
    (tmp_path / "pheno").write_text(sexes)
    header = "##fileformat=VCFv4.2\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT " + " ".join(IDS)
    females = "0/1 0/0 0/0 0/0"
    lines = [
        f"chrX {position} . A G . . . GT {males} {females}"
        for position, males in ((1, "1 1 0 0"), (2, "1/1 1/1 0/0 0/0"))
    ]
    (tmp_path / "g.vcf").write_text("\n".join([header, *lines, ""]).replace(" ", "\t"))
    genotypes = GenotypeOptions(vcf=(tmp_path / "g.vcf",))
    study = load_study(genotypes, TraitOptions(pheno=tmp_path / "pheno"), Ledger())
    block = study.genotypes.read_all()
    np.testing.assert_array_equal(block.dense(), [[2, 2, 0, 0, 1, 0, 0, 0]] * 2)
    np.testing.assert_allclose(block.frequency, 3 / 12)
    assert study.design_for(block.variants).names == ("SEX=male",)


def test_a_column_named_like_an_id_beats_row_numbers(load):
    ids = [str(k) for k in range(1, 9)]
    study = load(rows("row sample y", ids, ids[::-1], range(8)), ids=ids, pheno_name="y")
    assert study.trait.tolist() == list(range(8))[::-1]


@pytest.mark.parametrize("sexes", [("Males", "Females"), ("1.0", "2.0")])
def test_other_spellings_of_sex(load, sexes):
    study = load(rows("IID y sex", IDS, range(8), sexes * 4))
    assert study.genotypes.samples.sex.tolist() == [1, 2] * 4
