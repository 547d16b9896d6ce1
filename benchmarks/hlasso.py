"""hlasso against cross-validated lassos. BHGEN_ADELIE_PYTHON names a Python that has adelie."""

import os
from functools import partial

import numpy as np

from benchmarks.harness import Row, bhgen, fresh_seed, in_each_format, measure, rscript, two_threads
from bhgen_cli.io.genotypes import GenotypeOptions, open_genotypes
from bhgen_cli.ledger import Ledger
from tests.helpers import table

# Peers get the trait and genotypes as raw bytes, which cost them next to nothing to read.
GLMNET = """
d <- matrix(as.numeric(readBin("{path}", "raw", file.size("{path}"))), {n})
invisible(cv.glmnet(d[, -1], d[, 1], family = "binomial"))
"""
ADELIE = """
import sys, time
import adelie, numpy
d = numpy.fromfile(sys.argv[1], "i1").reshape(-1, int(sys.argv[2])).astype(float)
start = time.process_time()
adelie.cv_grpnet(d[1:].T, adelie.glm.binomial(d[0]), progress_bar=False, {settings})
print(time.process_time() - start)
"""


def simulate(prefix, n, p, *options):
    sizes = ["--samples", n, "--variants", p, "--format", "bed"]
    bhgen("simulate", "hlasso", *sizes, *options, "--seed", fresh_seed(), "--out", prefix)


def analyse(prefix, *options):
    return bhgen("hlasso", "--config", f"{prefix}.toml", *options)


def export(prefix):
    genotypes = open_genotypes(GenotypeOptions(bfile=(prefix,)), Ledger()).read_all().dense()
    trait = table(f"{prefix}.pheno.tsv").trait
    np.vstack([trait, genotypes]).astype(np.int8).tofile(f"{prefix}.bin")
    return f"{prefix}.bin"


def glmnet_seconds(path, n):
    timing = rscript(GLMNET.format(path=path, n=n), packages=["glmnet"])
    return timing and timing.cpu


def adelie(path, n, settings=""):
    """CPU seconds of the fit alone, and of the whole process."""
    if not (python := os.environ.get("BHGEN_ADELIE_PYTHON")):
        return None, None
    timing = measure([python, "-c", ADELIE.format(settings=settings), path, n])
    return float(timing.stdout.split()[-1]), timing.cpu


def compared(work, ours, peer, peer_seconds, our_seconds):
    if not peer_seconds:
        return Row(work, ours)
    ratio = peer_seconds / our_seconds
    return Row(work, ours, peer, ratio, "2×", ratio >= 2)


def square_rows(prefix, label, *options):
    simulate(prefix, 1000, 1000, *options)
    ours, path, work = analyse(prefix), export(prefix), f"n = p = 1,000, {label}"
    yield compared(work, ours, "cv.glmnet", glmnet_seconds(path, 1000), ours.cpu)
    fit, process = adelie(path, 1000)
    yield compared(work, ours, "adelie's defaults, whole process", process, ours.cpu)
    seconds, _ = adelie(path, 1000, "n_folds=10, min_ratio=0.01")
    peer = "adelie, with cv.glmnet's folds and path"
    yield compared(f"{work}: the fit", ours, peer, seconds, ours.stages["fit"])
    yield compared(f"{work}: the fit", ours, "adelie's defaults", fit, ours.stages["fit"])


def wide_row(prefix, label, *options):
    simulate(prefix, 2000, 20_000, *options)
    ours, path = analyse(prefix), export(prefix)
    peer, seconds = "adelie's defaults", adelie(path, 2000)[0]
    if not seconds:
        peer, seconds = "cv.glmnet", glmnet_seconds(path, 2000)
    return compared(f"n = 2,000, p = 20,000, {label}", ours, peer, seconds, ours.cpu)


def rows(work, quick):
    prefix = work / "hlasso"
    simulate(prefix, 500, 100)
    small = analyse(prefix)
    yield Row("n = 500, p = 100", small, target="under 1 s", met=small.cpu < 1)
    yield Row("n = 500, p = 100, --engine mcmc", analyse(prefix, "--engine", "mcmc"))
    yield from square_rows(prefix, "LD 0.9", "--ld", 0.9)
    yield from square_rows(prefix, "separable", "--ld", 0, "--log-effect-scale", -1)
    if not quick:
        linked = wide_row(prefix, "LD 0.9", "--ld", 0.9)
        yield from in_each_format(linked, prefix, partial(analyse, prefix))
        yield wide_row(prefix, "separable", "--ld", 0, "--log-effect-scale", -1)


def large_rows(work):
    prefix = work / "hlasso"
    simulate(prefix, 10_000, 100_000, "--ld", 0.9)
    ours = analyse(prefix)
    label = "n = 10,000, p = 100,000"
    yield Row(label, ours, target="under 12 GB", met=ours.peak_mb < 11_400)
    yield from two_threads(label, ours, "hlasso", "--config", f"{prefix}.toml")
