from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

from bhgen_cli.errors import DataError
from bhgen_cli.io.annotations import AnnotationOptions, join, read_annotations
from bhgen_cli.io.sumstats import read_sumstats
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.annotations import Annotations
from tests.unit.reader_helpers import ANNOTATED, STUDY, damaged, tabbed


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("annotations")

    def read(files, names=(), ledger=None):
        for name, content in files.items():
            (folder / name).write_text(content, encoding="utf-8")
        options = AnnotationOptions(tuple(folder / name for name in files), names)
        found = read_annotations(options, STUDY, ledger or Ledger())
        return dict(zip(found.names, found.values.T.tolist(), strict=True))

    return read


FORMS = {
    "gaps.tsv": (
        tabbed("variant_id A1 A2", "rs3 1 NA", "rs1 NA 1", "rs2a 0 4", "gone 1 99"),
        {"A1": [0, 0, 0, 1], "A2": [1, 4, 2.5, 2.5]},
    ),
    "place.tsv": (
        tabbed(
            "CHR BP REF ALT CM x", "chr1 200 CA C 1 2", "chr1 200 CAA C 2 4", "chr1 100 A T 3 9"
        ),
        {"x": [3, 2, 4, 3]},
    ),
    "kinds.csv": (
        "SNP,kind\nrs1,lof\nrs2a,other\nrs2b,other\na,lof\nb,lof\n",
        {"kind=lof": [1, 0, 0, 0]},
    ),
    "results.tsv": (
        tabbed("SNP Z N x", "rs1 2 10 1", "rs2a 1 11 0", "rs3 5 9 0"),
        {"x": [1, 0, 0, 0]},
    ),
    "regenie": ("rs1 G1 mis\nrs2a G1 lof\nrs2b G1 mis\n", {"category=lof": [0, 1, 0, 0]}),
    "saige": ("G1 var rs1 rs2a rs3\nG1 anno mis mis lof\n", {"anno=lof": [0, 0, 0, 1]}),
    "known.txt": ("rs1\nrs3\n", {"known": [1, 0, 0, 1]}),
    "peaks.bed": (tabbed("chr1 100 200 0.5", "chr1 900 950 0.1"), {"peaks": [0, 1, 1, 0]}),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_of_annotations(read, name):
    content, expected = FORMS[name]
    assert read({name: content}) == expected


def test_vcf_fields_follow_each_alt(read):
    files = {"sites.vcf": ANNOTATED}
    assert read(files) == {
        "IMPACT=HIGH": [0, 1, 0, 0],
        "IMPACT=MODERATE": [1, 0, 0, 0],
        "CADD": [3, 5, 3, 1],
    }
    assert read(files, ("known", "CADD")) == {"KNOWN": [0, 1, 1, 0], "CADD": [3, 5, 3, 1]}
    assert read(files, ("Consequence",))["Consequence=missense_variant"] == [1, 0, 0, 0]


def test_files_with_the_same_columns_stack_and_others_sit_beside(read):
    files = {"1": "id,x\nrs1,2\n", "y": "id,y\nrs3,1\n", "2": "id,x\nrs3,4\n", "3": "id,x\nb,1\n"}
    assert read(files) == {"x": [2, 3, 3, 4], "y": [0, 0, 0, 1]}


def test_rows_are_the_same_when_a_long_file_is_thinned(read, monkeypatch):
    monkeypatch.setattr(join, "SPARE_ROWS", -len(STUDY))
    files = {"1": "id,x\nrs1,2\n", "2": "id,x\nb,1\nrs3,4\n", "3": "id,x\nc,1\n"}
    assert read(files) == {"x": [2, 3, 3, 4]}


def test_constant_and_collinear_columns_are_reported(read):
    ledger = Ledger()
    rows = ("id one a b c", "rs1 0.1 1 0 5", "rs2a 0.1 0 1 7", "rs2b 0.1 0 1 2", "rs3 0.1 1 0 2")
    assert list(read({"t": tabbed(*rows)}, ledger=ledger)) == ["a", "c"]
    assert "constant: one." in ledger.warnings[0]
    assert "collinear with earlier ones: b." in ledger.warnings[1]


def test_rows_that_differ_are_combined_and_reported(read):
    ledger = Ledger()
    assert read({"t": "id,x\nrs1,1\nrs3,2\nrs1,4\n"}, ledger=ledger) == {"x": [4, 3, 3, 2]}
    assert "such as rs1" in ledger.warnings[0]


@pytest.mark.parametrize(
    ("files", "names", "cause"),
    [
        ({"t": "id,x\nrs1,1\n"}, ("y",), "--annot-name y"),
        ({"t": "id,x\nkgp1,1\n"}, (), "another id style"),
        ({"t": "id,x\nrs1,1\nrs2a,2\nrs3,high\n"}, (), "line 4: 'high'"),
        ({"t": "id,x\nrs1,1\n", "u": "id,x\nrs1,2\n"}, (), "same annotations"),
        ({"t": "id,x\nrs1,1\n", "u": "id,x,y\nrs3,2,1\n"}, (), "also gives the annotation x"),
        ({"t": "rs1,1\nrs3,2\n"}, (), "no header"),
        ({"t.bed": "chr1\t5000\t6000\n"}, (), "genome build"),
    ],
)
def test_bad_annotations_are_refused(read, files, names, cause):
    with pytest.raises(DataError, match=cause):
        read(files, names)


@given(damaged([ANNOTATED, *(content for content, _ in FORMS.values())]))
def test_damaged_annotations_are_complete_or_refused(read, content):
    with suppress(DataError):
        assert np.isfinite(list(read({"damaged": content}).values())).all()


def test_only_columns_that_are_not_binary_are_standardised():
    values = np.array([[1, 1000], [0, 1004], [0, 1000], [0, 1004]])
    matrix, scales = Annotations.of(["a", "b"], values).standardised()
    assert_allclose(matrix.T, [[1, 0, 0, 0], [-1, 1, -1, 1]])
    assert_allclose(scales, [1, 2])


def test_22_parquet_files_equal_their_published_join(shared):
    folder = shared / "data/polyfun-ukb"
    study = read_sumstats(folder / "sumstats.parquet", (), Ledger()).variants
    parts, joined = (
        read_annotations(AnnotationOptions(tuple(folder.glob(pattern))), study, Ledger())
        for pattern in ("annotations.*.parquet", "sumstats_annotated.tsv.gz")
    )
    assert parts.names == joined.names
    assert parts.values.shape == (182_298, 6)
    assert (parts.values == joined.values).all()
