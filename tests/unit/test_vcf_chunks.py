"""Records come back whole, wherever the blocks and the segments are cut and whoever reads them."""

import gzip
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pytest

from bhgen_cli.errors import DataError
from bhgen_cli.io import bgzf
from bhgen_cli.io.genotypes import vcf_chunks, vcf_file
from bhgen_cli.ledger import Ledger
from bhgen_cli.parallel import ordered_map

HEADER = b"##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"


def drawn_records(rng, binary):
    bodies = [rng.integers(48, 58, n, np.uint8).tobytes() for n in 2 ** rng.integers(5, 14, 60)]
    if binary:
        return [np.array([24, len(body) - 24], "<u4").tobytes() + body for body in bodies]
    return [body + b"\n" for body in bodies]


def in_blocks(data, rng):
    cuts = [0, *np.sort(rng.integers(len(data), size=len(data) // 300)), len(data)]
    return [bgzf.deflate(memoryview(data)[start:stop]) for start, stop in pairwise(cuts)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("packing", ["plain", "gzip", "blocks"])
def test_chunks_are_the_whole_records_in_order(tmp_path, monkeypatch, seed, binary, packing):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(vcf_file, "CHUNK_BYTES", 30 * 3**seed)
    records = drawn_records(rng, binary)
    start = b"BCF\2\2" + len(HEADER).to_bytes(4, "little") if binary else b""
    data = start + HEADER + b"".join(records)
    blocked = b"".join(in_blocks(data, rng)) + bgzf.END_MARK
    path = tmp_path / "records"
    path.write_bytes({"plain": data, "gzip": gzip.compress(data), "blocks": blocked}[packing])
    file = vcf_file.VcfFile(path, Ledger())
    chunks = list(ordered_map(lambda chunk: bytes(chunk()), file.chunks(), threads=4))
    assert b"".join(chunks) == b"".join(records)
    assert set(accumulate(map(len, chunks))) <= {0, *accumulate(map(len, records))}


def test_a_chunk_does_not_wait_for_earlier_ones_that_nobody_reads():
    parts = [memoryview(part) for part in (b"one\ntw", b"o\nthr", b"ee\n")]
    segments = [vcf_chunks.Segment(len(part), part.toreadonly) for part in parts]
    chunks = list(vcf_chunks.joined(segments, Path("file"), False, bytes))
    assert [bytes(chunk()) for chunk in chunks[::-1]] == [b"", b"three\n", b"two\n", b"one\n"]


@pytest.mark.parametrize("place", [-30, -8, -4, -2], ids=["data", "CRC", "length", "huge length"])
@pytest.mark.parametrize("block", [40, -1])
def test_a_damaged_block_is_refused_on_any_thread(tmp_path, monkeypatch, place, block):
    rng = np.random.default_rng(1)
    monkeypatch.setattr(vcf_file, "CHUNK_BYTES", 2000)
    blocks = in_blocks(HEADER + b"".join(drawn_records(rng, False)), rng)
    blocks[block] = bytearray(blocks[block])
    blocks[block][place] ^= 1
    (tmp_path / "a.vcf.gz").write_bytes(b"".join(blocks) + bgzf.END_MARK)
    chunks = vcf_file.VcfFile(tmp_path / "a.vcf.gz", Ledger()).chunks()
    with pytest.raises(DataError, match="corrupt after byte"):
        list(ordered_map(lambda chunk: chunk(), chunks, threads=3))


def test_an_endless_record_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(vcf_file, "CHUNK_BYTES", 100)
    monkeypatch.setattr(vcf_chunks, "LONGEST_RECORD", 1000)
    (tmp_path / "a.vcf").write_bytes(HEADER + b"1" * 2000 + b"\n")
    with pytest.raises(DataError, match="record of over"):
        [chunk() for chunk in vcf_file.VcfFile(tmp_path / "a.vcf", Ledger()).chunks()]
