"""`brsvd` against GEMMA's kinship matrix (-gk) and score test (-lmm 3), both on PLINK files."""

from functools import partial

import numpy as np

from benchmarks.harness import Row, bhgen, fresh_seed, have, in_each_format, measure, two_threads
from bhgen_cli.genotypes import made_up_variants
from bhgen_cli.io.genotypes.write import write_bed
from bhgen_cli.simulate.genotypes import draw_frequencies, draw_genotypes, sample_ids
from tests.brsvd_studies import unpack_mice
from tests.helpers import SHARED

PEER = "GEMMA -gk, -lmm 3"
BLOCK = 2000


def rows(work, quick):
    bhgen("simulate", "brsvd", "--seed", fresh_seed(), "--out", work / "small")
    small = ["brsvd", "--config", work / "small.toml"]
    timing = bhgen(*small)
    yield Row("800 × 3,000, VCF.gz", timing, target="under 1 s", met=timing.cpu < 1)
    yield Row("The same, `--engine mcmc`", bhgen(*small, "--engine", "mcmc"))
    if SHARED.is_dir():
        mice = unpack_mice(SHARED, work)
        yield against_gemma("Mice, 1,410 × 10,768", mice, "--min-maf", 0.01)
    paper = write_study(work / "paper", 697, 24_487)
    yield against_gemma("697 × 24,487", paper)
    if quick:
        return
    yield Row("The same, `--loco`", analyse(paper, "--loco"))
    yield Row("The same, `--permutations 10000`", analyse(paper, "--permutations", 10_000))
    binary = write_study(work / "binary", 697, 24_487, binary=True)
    yield Row("The same, binary trait", analyse(binary))
    yield Row("The same, binary trait, `--engine mcmc`", analyse(binary, "--engine", "mcmc"))
    wide = write_study(work / "wide", 500, 400_000)
    traits = ["--pheno", f"{wide}.fam", "--pheno-name", "COLUMN6", "--out", work / "other"]
    row = against_gemma("500 × 400,000", wide)
    yield from in_each_format(row, wide, partial(bhgen, "brsvd", *traits))
    iterated = write_study(work / "iterated", 10_000, 20_000)
    yield Row("10,000 × 20,000, `--solver iterative`", analyse(iterated, "--solver", "iterative"))


def large_rows(work):
    """The first takes about two minutes on two cores; GEMMA takes ten on the second."""
    timing = analyse(write_study(work / "giant", 50_000, 100_000), "--threads", 2)
    fits = timing.peak_mb < 8000
    yield Row("50,000 × 100,000, two threads", timing, target="under 8 GB", met=fits)
    prefix = write_study(work / "large", 5000, 200_000)
    yield (row := against_gemma("5,000 × 200,000", prefix, gigabytes=2))
    yield from two_threads(row.work, row.ours, "brsvd", "--bfile", prefix, "--out", work / "two")


def analyse(prefix, *options):
    return bhgen("brsvd", "--bfile", prefix, *options, "--out", f"{prefix}.result")


def against_gemma(name, prefix, *options, gigabytes=None):
    ours, target = (
        analyse(prefix, *options),
        "3×" + (f", under {gigabytes} GB" if gigabytes else ""),
    )
    if not have("gemma"):
        return Row(name, ours)
    steps = (["-gk", 1, "-o", "k"], ["-k", "output/k.cXX.txt", "-lmm", 3, "-o", "l"])
    peer = sum(measure(["gemma", "-bfile", prefix, *step], cwd=prefix.parent).cpu for step in steps)
    fits = not gigabytes or ours.peak_mb < 1000 * gigabytes
    return Row(name, ours, PEER, peer / ours.cpu, target, peer / ours.cpu >= 3 and fits)


def write_study(prefix, n, k, binary=False):
    """PLINK files with LD, and a trait of heritability 0.5 in the .fam.

    Drawing billions of genotypes would outlast their analysis, so one block is drawn, and each
    later one deals its people out again, four to a byte.
    """
    rng, ids = np.random.default_rng(fresh_seed()), sample_ids(n)
    counts = draw_genotypes(rng, n, draw_frequencies(rng, BLOCK, 0.02, 0.5), ld=0.8)
    bed, bim, fam = (prefix.with_suffix(suffix) for suffix in (".bed", ".bim", ".fam"))
    write_bed(bed, bim, fam, ids, made_up_variants(k, 22), [counts])
    packed = np.fromfile(bed, np.uint8, offset=3).reshape(BLOCK, -1)
    sizes = np.diff([*range(0, k, BLOCK), k])
    effects = rng.standard_normal((len(sizes), BLOCK), np.float32) * (
        np.arange(BLOCK) < sizes[:, None]
    )
    values = effects @ counts.astype(np.float32)
    genetic = values[0].copy()
    with bed.open("ab") as file:
        for size, value in zip(sizes[1:], values[1:], strict=True):
            order = np.r_[rng.permutation(n // 4), n // 4 : packed.shape[1]]
            file.write(packed[:size].take(order, axis=1).tobytes())
            genetic += value[(4 * order[:, None] + np.arange(4)).ravel()[:n]]
    trait = (genetic - genetic.mean()) / genetic.std() + rng.standard_normal(n)
    trait = 1 + (trait > 1) if binary else trait
    fam.write_text("".join(f"{i}\t{i}\t0\t0\t0\t{y}\n" for i, y in zip(ids, trait, strict=True)))
    return prefix
