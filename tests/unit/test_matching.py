from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bhgen_cli.errors import DataError
from bhgen_cli.io.intervals import Intervals, read_bed
from bhgen_cli.io.matching import VariantIndex, check_overlap
from bhgen_cli.io.matching.keys import hash_text
from bhgen_cli.kernels.hashing import RowsByKey
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import stacked, text
from bhgen_cli.variants import Variants
from tests.unit.reader_helpers import variants


@pytest.mark.parametrize(
    ("source", "target", "sign"),
    [
        ("1 5 a A G", "chr1 5 b A G", 1),
        ("23 5 a g a", "chrX 5 b A G", -1),
        ("1 5 a T C", "1 5 b A G", 1),
        ("1 5 a C T", "1 5 b A G", -1),
        ("1 5 a A T", "1 5 a A T", 0),
        ("1 5 a A C", "1 5 a A G", None),
        ("1 6 a A G", "1 5 b A G", None),
        ("2 5 a A G", "1 5 b A G", None),
        ("1 900 rs1 A G", "1 5 rs1 A G", 1),
        ("- 0 rs1 - A", "1 5 rs1 A G", -1),
        ("- 0 rs1 - -", "1 5 rs1 A G", 0),
        ("- 0 rs72927565:5:A:G A G", "1 5 rs72927565 A G", 1),
        ("- 0 rs2 A G", "1 5 rs1;rs2 A G", 1),
        ("- 0 rs72927565:5:A:T - -", "1 5 rs72927565:5:A:G A G", None),
        ("- 0 chr1:5_A/G - -", "1 5 b A G", 0),
        ("- 0 1_5_A_C_b38 - -", "1 5 b A G", None),
        ("- 0 1:5 G A", "1 5 b A G", -1),
        ("1 5 a CA C", "1 5 b CAA CA", 1),
        ("1 6 a A G", "1 5 b CAT CGT", 1),
        ("1 5 a CA C", "1 5 b CAA C", None),
        ("1 5 a I D", "1 5 b CA C", 0),
        ("1 5 a I D", "1 5 b C T", None),
        ("1 5 . A G", "1 9 . A G", None),
    ],
)
def test_when_two_variants_are_one(source, target, sign):
    index = VariantIndex(variants(source))
    match = index.match(variants(target))
    assert len(index.pairs(variants(target)).row) == (sign is not None)
    assert (match.row[0], match.sign[0]) == ((-1, 0) if sign is None else (0, sign))


def test_alleles_separate_a_repeated_id():
    index = VariantIndex(variants("1 5 rs1 A C", "1 5 rs1 A G", "1 9 rs2 A AT", "1 9 rs2 AT A"))
    match = index.match(variants("1 9 rs2 AT A", "1 5 rs1 G A", "1 9 rs2 A AT", "1 5 rs1 A T"))
    assert match.row.tolist() == [3, 1, 2, -1]


@given(st.permutations(range(6)), st.integers(1, 6), st.booleans())
def test_distinct_ids_pair_off_in_any_order(order, n_targets, with_alleles):
    rows = [f"1 {i + 1} v{i} A G" for i in range(6)]
    source = variants(*(rows[i] if with_alleles else f"- 0 v{i} - -" for i in order))
    pairs = VariantIndex(source).pairs(variants(*rows[:n_targets]))
    assert [order[row] for row in pairs.row] == pairs.target.tolist() == list(range(n_targets))


def test_an_insertion_does_not_borrow_the_deletion_beside_it():
    match = VariantIndex(variants("1 9 a AT A")).match(variants("1 9 b A AT", "1 9 c AT A"))
    assert match.row.tolist() == [-1, 0]


def test_strands_agree_only_on_evidence():
    plain = [f"1 {i} v{i} A G" for i in range(1, 21)]
    targets = variants(*plain, "1 99 p A T")
    match = VariantIndex(variants(*plain, "1 99 p T A")).match(targets)
    assert match.strands_agree
    assert (match.sign[-1], match.sign_as_written[-1]) == (0, -1)
    assert not VariantIndex(variants("1 1 v1 T C", *plain[1:])).match(targets).strands_agree
    assert not VariantIndex(variants(*plain[:3])).match(targets).strands_agree


@given(st.lists(st.text("ab\xe9", max_size=20), max_size=30), st.integers(0, 3))
def test_hashes_are_equal_exactly_when_strings_are(words, offset):
    hashes, words = hash_text(text(words)[offset:]).tolist(), words[offset:]
    assert len(set(hashes)) == len(set(words)) == len(set(zip(hashes, words, strict=True)))


@given(st.permutations(range(12)), st.lists(st.booleans(), min_size=12, max_size=12), st.booleans())
def test_order_swaps_and_blocks_change_nothing(order, swaps, same_ids):
    rows = [f"1 {i // 2 + 1} {{}}{i // 2} A {'CG'[i % 2]}" for i in range(12)]
    source = variants(*(rows[i].format("rs" if same_ids else "x") for i in order))
    targets = variants(*(row.format("rs") for row in rows)).with_swapped_alleles(np.array(swaps))
    index = VariantIndex(source)
    match = stacked([index.match(targets.take(slice(i, i + 5))) for i in (0, 5, 10)])
    assert [order[row] for row in match.row] == list(range(12))
    assert index.pairs(targets).row.tolist() == match.row.tolist()
    assert (match.sign < 0).tolist() == swaps


@given(*[st.lists(st.sampled_from([0, 1, 2, 3, 2**40, 2**64 - 1]), max_size=80)] * 2)
def test_the_hash_table_finds_what_comparing_all_pairs_finds(keys, wanted):
    expected = [(i, j) for i, a in enumerate(wanted) for j, b in enumerate(keys) if a and a == b]
    table, wanted = RowsByKey(np.array(keys, np.uint64)), np.array(wanted, np.uint64)
    assert list(zip(*table.find(wanted, len(expected)), strict=True)) == expected
    assert not expected or table.find(wanted, len(expected) - 1) is None


@pytest.mark.parametrize("renamed", [0, 0.3])
def test_blocks_on_threads_join_as_one_block_does(monkeypatch, renamed):
    rng, targets = np.random.default_rng(3), genome("rs", np.arange(1, 501))
    ids = [f"x{i}" if rng.random() < renamed else f"rs{i}" for i in range(500)]
    swaps, order = rng.random(500) < renamed, rng.permutation(500)
    source = replace(targets, id=text(ids)).with_swapped_alleles(swaps).take(order)
    monkeypatch.setattr("bhgen_cli.io.matching.index.BLOCK_TARGETS", 64)
    index = VariantIndex(source, threads=3)
    match, pairs = index.match(targets), index.pairs(targets)
    assert order[match.row].tolist() == order[pairs.row].tolist() == list(range(500))
    assert pairs.target.tolist() == list(range(500))
    assert (match.sign < 0).tolist() == swaps.tolist()


def test_one_id_for_every_variant_is_refused_before_memory_runs_out(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "200")
    same = replace(genome("rs", np.arange(1, 100_001)), id=text(["rs1"] * 100_000))
    with pytest.raises(DataError, match="an id and a position of its own"):
        VariantIndex(same).match(same)


def genome(prefix, positions, seed=0):
    pairs = np.random.default_rng(seed).choice(["AG", "CT", "GA", "TC", "AC", "GT"], len(positions))
    ids = text(f"{prefix}{i}" for i in range(len(positions)))
    ref, alt = (text(str(pair[i]) for pair in pairs) for i in (0, 1))
    return Variants(text(["1"] * len(positions)), positions, ids, ref, alt)


PLACES = np.arange(1, 301) * 1000


def checked(source):
    index, targets, ledger = VariantIndex(source), genome("rs", PLACES), Ledger()
    check_overlap("f", index, targets, int((index.match(targets).row >= 0).sum()), ledger)
    return ledger


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (genome("x", PLACES + 377), "another genome build"),
        (genome("x", PLACES + 5000, seed=1), "other alleles.*another genome build"),
        (genome("x", PLACES - 1), "off by one. Add 1"),
        (genome("x", PLACES * 0), "another id style .x0, x1 against rs0"),
        (variants("2L 5 x A G"), "no chromosome in common"),
    ],
)
def test_a_failed_join_names_its_cause(source, cause):
    with pytest.raises(DataError, match=cause):
        checked(source)


def test_ids_carry_a_join_across_builds():
    ledger = checked(genome("rs", PLACES + 1000))
    assert "matches 300 of 300" in ledger.notes[0]
    assert "another genome build" in ledger.warnings[0]


@given(
    st.lists(st.tuples(st.sampled_from("12"), st.integers(-3, 20), st.integers(0, 9)), min_size=1),
    st.lists(st.tuples(st.sampled_from("123"), st.integers(0, 25)), min_size=1),
)
def test_overlaps_equal_a_plain_search(regions, places):
    names, first, length = zip(*regions, strict=True)
    spans = Intervals(Path("f"), text(names), np.array(first), np.add(first, length))
    sites = variants(*(f"chr{name} {position} v A G" for name, position in places))
    expected = {
        (i, j)
        for i, (name, position) in enumerate(places)
        for j, (other, start, size) in enumerate(regions)
        if name == other and position and start <= position <= start + size
    }
    assert sorted(zip(*spans.overlaps(sites), strict=True)) == sorted(expected)
    assert set(np.flatnonzero(spans.covers(sites))) == {i for i, _ in expected}


@pytest.mark.parametrize(("start", "end"), [(0, 0), (0, 1), (-2, -1)])
def test_a_bed_file_that_is_off_by_one_is_refused(tmp_path, start, end):
    (tmp_path / "a.bed").write_text("".join(f"1\t{p + start}\t{p + end}\n" for p in PLACES))
    with pytest.raises(DataError, match="off by one"):
        read_bed(tmp_path / "a.bed", Ledger()).check_overlap(genome("rs", PLACES), Ledger())


def test_bed_split_by_spaces_keeps_its_lists_whole(tmp_path):
    rows = ["chr3 100 900 a 0 + 100 900 0 2 50,70, 0,730", "chr3 20 60 b 0 - 20 60 0 2 5,9, 0,31"]
    (tmp_path / "a.bed").write_text("\n".join(rows))
    regions = read_bed(tmp_path / "a.bed", Ledger())
    assert (regions.first.tolist(), regions.last.tolist()) == ([101, 21], [900, 60])
