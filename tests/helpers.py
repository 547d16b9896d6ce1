"""Runs the real program and reads its tables, for tests, validation and benchmarks."""

import io
import signal
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import pandas as pd

from bhgen_cli.cli.main import run_program

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
PROGRAM = str(Path(sys.executable).with_name("bhgen"))
TEXT_COLUMNS = ["chromosome", "variant_id", "effect_allele", "other_allele", "id", "gene"]


def run_bhgen(*arguments, status=0, **settings):
    result = subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False, **settings
    )
    return _checked(result, status)


def run_in_process(*arguments, cwd, status=0):
    """`run_bhgen` without the cost of starting Python. A status of None allows any."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    words = [*map(str, arguments), "--threads", "1"]
    with chdir(cwd), redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            code = run_program(words)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    result = subprocess.CompletedProcess(words, code, out.getvalue(), err.getvalue())
    return _checked(result, code if status is None else status)


def _checked(result, status):
    assert "Traceback" not in result.stderr, result.stderr
    assert "a fault in bhgen" not in result.stderr, result.stderr
    assert result.returncode == status, f"exit status {result.returncode}\n{result.stderr}"
    return result


def table(path):
    types = dict.fromkeys(TEXT_COLUMNS, str)
    return pd.read_csv(path, sep="\t", dtype=types, keep_default_na=False, na_values=["NA"])
