import gzip
import json
import os
import threading
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pysam
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bhgen_cli.errors import DataError
from bhgen_cli.io.tables import encode_columns, read_table, read_table_batches
from bhgen_cli.ledger import Ledger

nan = np.nan
CLEAN = "IID\ty\tsite\nS1\t1.5\tNew York\nS2\t-0.25\tSão Paulo\nS3\tNA\tOslo\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.txt"

    def read(content, expect=("IID",), **settings):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Ledger(), expect, **settings)

    return read


SAVED_AS = {
    "clean": CLEAN,
    "csv": CLEAN.replace("\t", ","),
    "semicolons": CLEAN.replace("\t", ";").replace(".", ","),
    "decimal commas": CLEAN.replace(".", ","),
    "padded": CLEAN.replace("\t", " , "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "hash": "## made by a program\n#" + CLEAN,
    "comments": "# about the IID\n" + CLEAN.replace("S2", "# one\ttwo\tthree\nS2"),
    "titles": "Cohort export 2024\n\t\t\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace("\t", ";"),
    "empty rows": CLEAN.replace("\n", "\n\t\t\n\n"),
    "trailing tabs": CLEAN.replace("\n", "\t\n"),
    "empty first column": "\t" + CLEAN.replace("\nS", "\n\tS"),
    "header twice": CLEAN.replace("S3", "IID\ty\tsite\nS3"),
    "typographic minus": CLEAN.replace("-", "−"),
    "line break in a cell": CLEAN.replace("New York", '"New\nYork"'),
    "write.table": '"IID" "y" "site"\n"1" "S1" 1.5 "New York"\n"2" "S2" -0.25 "São Paulo"\n'
    '"3" "S3" NA "Oslo"\n',
    "pandas index": ",IID,y,site\n0,S1,1.5,New York\n1,S2,-0.25,São Paulo\n2,S3,,Oslo\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_table(read, form):
    table = read(SAVED_AS[form])
    assert table.names == ["IID", "y", "site"]
    assert table.text("IID").to_pylist() == ["S1", "S2", "S3"]
    assert table.text("site").to_pylist() == ["New York", "São Paulo", "Oslo"]
    assert_array_equal(table.numbers("y"), [1.5, -0.25, nan])


def test_odd_files_give_their_answers(shared):
    cases = json.loads((shared / "cases/expected.json").read_text())["tables"]
    for name, answer in cases.items():
        ledger = Ledger()
        table = read_table(shared / "cases" / name, ledger, ("IID", "SNP"))
        table = table.without_minus_nine(table.names, ledger)
        assert table.text(table.require("IID", "SNP")).to_pylist() == answer["ids"], name
        assert ("minus9" in name) == any("-9" in note for note in ledger.notes)
        for column, values in answer["columns"].items():
            if isinstance(values[0], str):
                assert table.text(column).to_pylist() == values
            else:
                assert_array_equal(table.numbers(column), np.array(values, float), name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("# nothing\n", "only comments"),
        ("S1\t1.5\nS2\t2.5\n", "line 1: expected a header"),
        ("IID\ty\ty\nS1\t1\t2\n", "duplicate column y"),
        ("IID\ty\tz\nS1\t1\t2\n\nS2\t1\nS3\t1\t2\n", "line 4: 2 field"),
        ("IID\ty\nS1\t1\nS2\t1\t7\nS3\t1\n", "line 3: 3 field"),
        ("IID\ty\nS1\t1\t7\nS2\t1\t8\n", "line 2: 3 field"),
        ("IID y z\nS1 1 2\nS2  2\nS3 1 2\n", "line 3: 2 field"),
        ("who,y\n1,1,5\n2,2,5\n", "line 2: 3 field"),
        ("IID,y\nS1,1,5\nS2,2,5\n", "line 2: 3 field"),
        ("IID\ty\nS1\t1\nS2\t<0.5\nS3\t2\n", "line 3: '<0.5' in column y is not a number"),
        ("IID\ty\nS1\tinf\n", "not finite"),
        ("IID\ty\nS1\t1,234\nS2\t17\n", "thousands separator"),
        ("IID;y;z\nS1;1.234;0,5\nS2;17;0,25\n", "thousands separator"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated"),
        (b"PK\x03\x04rest", "workbook"),
        (bytes(range(256)), "not a text file"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(read, content, cause):
    with pytest.raises(DataError, match=cause):
        encode_columns(read(content), ["y"])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1 234,5", "1'000"], [1234.5, 1000]),
        (["1,5E-3", "#N/A", "-", "+2"], [0.0015, nan, nan, 2]),
    ],
)
def test_the_rest_of_a_column_settles_its_separators(read, cells, values):
    table = read("IID\ty\n" + "".join(f"S\t{cell}\n" for cell in cells))
    assert_array_equal(table.numbers("y"), values)


def test_whole_numbers(read):
    table = read("IID\tbp\ty\nA\t3e+05\t1\nB\t1,234\t1.5\nC\tNA\t2\n")
    assert table.integers("bp", missing=0).tolist() == [300000, 1234, 0]
    with pytest.raises(DataError, match=r"line 3: '1\.5' in column y is not a whole"):
        table.integers("y")


def test_stray_quotes_swallow_no_rows(read):
    table = read('IID\tnote\ty\nA\t"tall\t1\nB\tfine\t2\nC\t6 ft 2"\t3\n')
    assert table.numbers("y").tolist() == [1, 2, 3]


def test_spaces_split_cells_only_if_every_line_agrees(read):
    assert read("Sample IID\tsite\nS1\tNew York\n").names == ["Sample IID", "site"]
    assert read("FID IID\ty\nF1 S1\t2\n").names == ["FID", "IID", "y"]


def test_merlin_s_second_p_value_is_not_a_duplicate(read):
    assert read("CHR LOD PVALUE ExLOD PVALUE\n1 2 0.1 3 0.2\n").numbers("PVALUE") == [0.1]


def test_a_header_is_optional_on_request(read):
    assert read("track name=x\nchr1\t5\t9\n", header=None).names == ["1", "2", "3"]
    assert read("a\tb\nchr1\t5\n", header=None).names == ["a", "b"]
    assert len(read("a\tb\nc\td\n", header=False)) == 2


def test_categories_are_coded_against_the_commonest_level(read):
    table = read("IID,sex,ok\nA,Male,TRUE\nB,male,FALSE\nC,Female,TRUE\nD,NA,TRUE\nE,Male,\n")
    names, matrix = encode_columns(table, ["sex", "ok"])
    assert names == ["sex=Female", "ok"]
    assert_array_equal(matrix.T, [[0, 0, 1, nan, 0], [1, 0, 1, 1, nan]])


def test_line_numbers_hold_across_batches(tmp_path):
    rows = [f"{'S' * 90}{i}\t{i}\n" for i in range(60_000)]
    rows[50_000] = "\nlate é\toops\n"
    path = tmp_path / "long.tsv"
    path.write_text("IID\ty\n" + "".join(rows), encoding="utf-8")
    assert len(list(read_table_batches(path, Ledger()))) > 1
    table = read_table(path, Ledger())
    assert table.text("IID")[50_000].as_py() == "late é"
    with pytest.raises(DataError, match="line 50003: 'oops'"):
        table.numbers("y")


def test_parquet_keeps_its_types_and_gaps(tmp_path):
    columns = {
        "IID": pa.array(["001", None]).dictionary_encode(),
        "y": [None, 2],
        "b": [True, False],
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", Ledger())
    assert table.text("IID").to_pylist() == ["001", ""]
    assert_array_equal(encode_columns(table, ["y", "b"])[1], [[nan, 1], [2, 0]])


def test_bgzf_cut_between_blocks_is_refused(read, tmp_path):
    with pysam.BGZFile(str(tmp_path / "t.gz"), "wb") as file:
        file.write(CLEAN.encode())
    whole = (tmp_path / "t.gz").read_bytes()
    assert len(read(whole)) == 3
    with pytest.raises(DataError, match="truncated"):
        read(whole[:-28])


def test_a_pipe_is_read_whole(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=(CLEAN.encode(),), daemon=True).start()
    assert len(read_table(pipe, Ledger())) == 3


@given(
    rows=st.lists(
        st.tuples(
            st.text("abN0159e_:", min_size=1, max_size=6),
            st.none() | st.floats(allow_nan=False, allow_infinity=False),
            st.integers(-(10**9), 10**9),
        ),
        min_size=1,
        max_size=8,
    ),
    delimiter=st.sampled_from(["\t", ",", ";", " ", "   ", "|"]),
    quote=st.sampled_from(["", '"']),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    expect=st.sampled_from([(), ("IID",)]),
)
def test_what_is_written_is_read_back(read, rows, delimiter, quote, ending, encoding, expect):
    cells = [("IID", "y", "k"), *((name, "NA" if y is None else y, k) for name, y, k in rows)]
    lines = (delimiter.join(f"{quote}{cell}{quote}" for cell in row) + ending for row in cells)
    table = read("".join(lines).encode(encoding), expect)
    names, y, k = zip(*rows, strict=True)
    assert table.text("IID").to_pylist() == list(names)
    assert_array_equal(table.numbers("y"), np.array(y, float))
    assert table.integers("k").tolist() == list(k)


PIECES = [*'\t\t\n\n\n,; "#.-15é\r', "IID", "NA", "y", "e9"]


@given(
    st.binary(max_size=60) | st.lists(st.sampled_from(PIECES), max_size=40).map("".join),
    st.sampled_from([True, False, None]),
)
def test_any_content_is_read_or_refused(read, content, header):
    with suppress(DataError):
        table = read(content, header=header)
        assert table.names
        assert len(encode_columns(table, table.names)[1]) == len(table)
