"""Runs the real program and reads its tables, for tests, validation and benchmarks."""

import subprocess
import sys
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
PROGRAM = str(Path(sys.executable).with_name("bhgen"))
TEXT_COLUMNS = ["chromosome", "variant_id", "effect_allele", "other_allele", "id", "gene"]


def run_bhgen(*arguments, status=0, **settings):
    result = subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False, **settings
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert "a fault in bhgen" not in result.stderr, result.stderr
    assert result.returncode == status, f"exit status {result.returncode}\n{result.stderr}"
    return result


def table(path):
    types = dict.fromkeys(TEXT_COLUMNS, str)
    return pd.read_csv(path, sep="\t", dtype=types, keep_default_na=False, na_values=["NA"])
