"""Prints one Markdown table. Name modules to run only those: `make validate ONLY=ibri`."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"


def main():
    modules = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    failures = 0
    print("| Command | Check | Measured | Must be | |\n|---|---|---|---|---|")
    for name in [name.replace("-", "_") for name in sys.argv[1:]] or modules:
        checks = getattr(importlib.import_module(f"validation.{name}"), "checks", None)
        with tempfile.TemporaryDirectory() as work:
            for check in checks(Path(work)) if checks else ():
                print(f"| `{name.replace('_', '-')}` {check.row()}", flush=True)
                failures += not check.passed
    sys.exit(f"{failures} checks failed" if failures else 0)


main()
