import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bhgen_cli.io.output import TableWriter
from bhgen_cli.io.results import bayes_factor_table
from bhgen_cli.kernels.tsv import format_rows
from bhgen_cli.models.evidence import BayesFactors


def written(tmp_path, columns):
    with TableWriter(tmp_path / "t") as writer:
        writer.append(columns)
    return [line.split("\t") for line in (tmp_path / "t").read_text().splitlines()]


@settings(max_examples=300)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=50))
@example([9.99999999, 0.000099999999999, 1e-5, 99999999.5, 123456789.5, 5e-324, 1e22, -0.1, 1e308])
def test_numbers_keep_eight_digits(values):
    lines = bytes(format_rows([(np.array(values), None, None)], len(values))).split()
    np.testing.assert_allclose([float(line) for line in lines], values, rtol=5.1e-8, atol=5e-324)


def test_missing_values_and_slices(tmp_path):
    columns = {
        "x": np.array([0.5, np.nan, -1200.25]),
        "n": pa.array([9, -3, None, 2**40])[1:],
        "id": pa.array(["skipped", "é", None, "a\tb"])[1:],
        "flag": [True, False, True],
    }
    assert written(tmp_path, columns) == [
        ["x", "n", "id", "flag"],
        ["0.5", "-3", "é", "1"],
        ["NA", "NA", "NA", "0"],
        ["-1200.25", "1099511627776", "a b", "1"],
    ]


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "-2+cmd|'/c calc'!A0", '"open'])
def test_a_formula_stays_text(tmp_path, name):
    assert written(tmp_path, {"gene": [name]})[1] == ["'" + name]


@pytest.mark.parametrize("name", ["-", "+AT", "NA07034@1099", "1:5:A:G"])
def test_alleles_and_ids_are_left_alone(tmp_path, name):
    assert written(tmp_path, {"gene": [name]})[1] == [name]


def test_bayes_factors_are_sorted_cut_and_graded():
    table = bayes_factor_table(
        [
            BayesFactors("variant", ["a", "b", "c"], np.log10([2.9, 3, 150])),
            BayesFactors("gene", ["g", "h", "i"], np.log10([0.9, 20, 1]), 0.1, [0.1, 0.7, 0.1]),
        ]
    )
    assert table["id"].to_pylist() == ["h", "i", "g", "c", "b"]
    assert table["evidence"].to_pylist() == ["strong", "weak", "none", "very strong", "positive"]
    np.testing.assert_array_equal(table["post_prob"], [0.7, 0.1, 0.1, np.nan, np.nan])
