"""Times whole processes on one thread."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from tests.helpers import PROGRAM

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# A child's peak memory starts at its parent's, so a small process stands between.
_STOPWATCH = """
import json, os, subprocess, sys, time
start = time.perf_counter()
_, status, used = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
figures = [used.ru_utime + used.ru_stime, time.perf_counter() - start, used.ru_maxrss / 1024]
open(sys.argv[1], "w").write(json.dumps(figures))
sys.exit(os.waitstatus_to_exitcode(status))
"""
# What every analysis imports, with the garbage collector as idle as bhgen keeps it.
_LIBRARIES = """
import gc
gc.disable()
import charset_normalizer, numpy.ma, numpy.random, pyarrow.compute, pyarrow.csv, typer
gc.freeze()
"""


@dataclass(frozen=True)
class Timing:
    cpu: float
    wall: float
    peak_mb: float
    stdout: str = ""
    stages: dict = field(default_factory=dict)
    converged: bool = True


@dataclass(frozen=True)
class Row:
    """`ratio` is above 1 where bhgen is faster. `met` is None where there is no target."""

    work: str
    ours: Timing
    peer: str = ""
    ratio: float | None = None
    target: str = ""
    met: bool | None = None

    def row(self):
        stages = {k: v for k, v in self.ours.stages.items() if k != "total" and v >= 0.05}
        met = self.met and self.ours.converged
        decimals = 0 if self.ratio is None or self.ratio >= 100 else 1 if self.ratio >= 3 else 2
        cells = [
            self.work + ("" if self.ours.converged else " (did not converge)"),
            f"{self.ours.cpu:.2f}",
            f"{self.ours.peak_mb:,.0f}",
            ", ".join(f"{name} {seconds:.1f}" for name, seconds in stages.items()),
            self.peer or "",
            "" if self.ratio is None else f"{self.ratio:,.{decimals}f}×",
            self.target or "",
            "" if self.met is None or not self.target else "met" if met else "**missed**",
        ]
        return "| " + " | ".join(cells) + " |"


def have(program):
    return shutil.which(program) is not None


def fresh_seed():
    """Inputs are drawn anew for each run, so that nothing is tuned to them."""
    return secrets.randbelow(2**31)


def _fastest(run):
    """Of three runs, if they are short: cold pages can add a third to one of those."""
    timings = [run()]
    if timings[0].cpu < 5:
        timings += run(), run()
    return min(timings, key=lambda timing: timing.wall)


def measure(argv, **settings):
    return _fastest(lambda: _measure_once(argv, **settings))


def _measure_once(argv, **settings):
    with tempfile.NamedTemporaryFile("r") as figures:
        result = subprocess.run(
            [sys.executable, "-S", "-c", _STOPWATCH, figures.name, *map(str, argv)],
            capture_output=True,
            text=True,
            env=os.environ | ONE_THREAD,
            check=False,
            **settings,
        )
        unconverged = argv[0] == PROGRAM and result.returncode == 3
        if result.returncode and not unconverged:
            raise RuntimeError(f"{argv} failed:\n{result.stdout[-1000:]}{result.stderr[-2000:]}")
        return Timing(*json.load(figures), result.stdout, converged=not unconverged)


def bhgen(*arguments, once=False, **settings):
    """On one thread unless the arguments say otherwise."""
    words = [str(argument) for argument in arguments]
    if "--threads" not in words and words[0] not in ("merge", "report", "--help"):
        words += ["--threads", "1"]
    run = partial(_run_bhgen, words, **settings)
    return run() if once or words[0] == "simulate" else _fastest(run)


def _run_bhgen(words, **settings):
    timing = _measure_once([PROGRAM, *words], **settings)
    records = [line.strip() for line in timing.stdout.splitlines() if line.endswith(".run.json")]
    records += [f"{value}.run.json" for flag, value in pairwise(words) if flag == "--out"]
    if records and (record := Path(settings.get("cwd", "."), records[-1])).exists():
        timing.stages.update(json.loads(record.read_text())["seconds"])
    return timing


def two_threads(work, one, *arguments):
    """The job that took `one` on one thread. One of under a minute is run again on both,
    since its first run also paid for cold caches, which would flatter the second.

    After a miss comes what the machine's two cores give when the job is run twice, side by side.
    """
    ones, twos = [one], [bhgen(*arguments, "--threads", 2)]
    if one.wall < 60:
        ones.append(bhgen(*arguments))
        twos.append(bhgen(*arguments, "--threads", 2))
    one, two = (min(timings, key=lambda timing: timing.wall) for timings in (ones, twos))
    ratio = one.wall / two.wall
    yield Row(f"{work}: two threads", two, "one thread, elapsed", ratio, "1.7×", ratio >= 1.7)
    if ratio < 1.7:
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
            outs = [f"{folder}/{name}" for name in "ab"]
            pair = list(pool.map(lambda out: bhgen(*arguments, "--out", out, once=True), outs))
        ratio = sum(one.wall / timing.wall for timing in pair)
        yield Row("The same, as two processes of one thread", pair[0], "one after another", ratio)


def with_floor(row):
    """`row` and, if it is short of twice its peer, what it would be if libraries loaded at once."""
    yield row
    if row.ratio and row.ratio < 2:
        floor = measure([sys.executable, "-c", _LIBRARIES]).cpu
        ratio = row.ratio * row.ours.cpu / (row.ours.cpu - floor)
        work = f"The same, less {floor:.2f} s to start Python and import the libraries"
        yield Row(work, replace(row.ours, cpu=row.ours.cpu - floor), row.peer, ratio)


def in_each_format(row, prefix, analyse):
    """`row`, which is of the PLINK 1 files at `prefix`, then the same from the other formats.

    `analyse` takes the flag and the path of the genotypes. The peer gets them from plink2.
    """
    yield row
    if not (row.ratio and have("plink2")):
        return
    other, plink = f"{prefix}.other", ["plink2", "--threads", 1, "--memory", 2000]
    for name, export, flag, path in (
        ("PLINK 2", "--make-pgen", "--pfile", other),
        ("VCF.gz", "--export vcf bgz id-paste=iid", "--vcf", f"{other}.vcf.gz"),
        ("BCF", "--export bcf id-paste=iid", "--bcf", f"{other}.bcf"),
    ):
        _measure_once([*plink, "--bfile", prefix, *export.split(), "--out", other])
        convert = measure([*plink, flag, path, "--make-bed", "--out", f"{prefix}.back"])
        ours = analyse(flag.replace("--bcf", "--vcf"), path)
        ratio = (row.ratio * row.ours.cpu + convert.cpu) / ours.cpu
        yield Row(f"The same, {name}", ours, f"plink2, then {row.peer}", ratio, "2×", ratio >= 2)


def r_with(packages):
    """An Rscript that has the packages, or None. BHGEN_RSCRIPT lists more to try, as PATH does."""
    loads = "".join(f"library({name});" for name in packages) + "1"
    for program in ["Rscript", *os.environ.get("BHGEN_RSCRIPT", "").split(os.pathsep)]:
        probe = [program, "-e", loads]
        if have(program) and not subprocess.run(probe, capture_output=True, check=False).returncode:
            return program
    return None


def rscript(code, packages=(), **settings):
    """Runs R code with the packages loaded. None if they are not installed."""
    program = r_with(packages)
    if program is None:
        return None
    with tempfile.NamedTemporaryFile("w", suffix=".R") as script:
        script.write("".join(f"suppressMessages(library({name}))\n" for name in packages) + code)
        script.flush()
        return measure([program, script.name], **settings)
