"""The first look at any input file."""

from pathlib import Path

from bhgen_cli.errors import DataError
from bhgen_cli.ledger import Ledger


def require_file(path: Path, ledger: Ledger) -> None:
    if not path.exists():
        raise DataError(f"{path} does not exist.")
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or device, which cannot be read twice"
        raise DataError(f"{path} is {kind}. Name a file.")
    ledger.note_input(path)
