"""Prints one Markdown table. A peer that is not installed leaves its ratio blank."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"


def main():
    modules = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="modules to run; all by default")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true", help="small inputs only")
    size.add_argument("--large", action="store_true", help="only the rows that take many minutes")
    options = parser.parse_args()
    print("| Command | Work | CPU s | Peak MB | Stages (s) | Peer | Ratio | Target | |")
    print("|---|---|--:|--:|---|---|--:|---|---|")
    for name in [name.replace("-", "_") for name in options.names] or modules:
        module = importlib.import_module(f"benchmarks.{name}")
        if rows := getattr(module, "large_rows" if options.large else "rows", None):
            with tempfile.TemporaryDirectory() as work:
                for row in rows(Path(work)) if options.large else rows(Path(work), options.quick):
                    print(f"| `{name.replace('_', '-')}` {row.row()}", flush=True)


main()
