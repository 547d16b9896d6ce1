"""TOML files of options."""

import difflib
import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.tables.source import text_chunks


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads("".join(text_chunks(path)))
    except tomllib.TOMLDecodeError as error:
        raise DataError(
            f'{path} is not valid TOML: {error}. Write name = "text", name = 0.5 or name = true.'
        ) from None


def read_config(path: Path, known: Sequence[str]) -> dict[str, Any]:
    """The options by their names with underscores. Dashes and letter case are free."""
    try:
        written = read_toml(path)
    except DataError as error:
        raise UsageError(str(error)) from None
    values = {}
    for key, value in written.items():
        name = key.lower().lstrip("-").replace("-", "_")
        if name not in known:
            close = [n.replace("_", "-") for n in difflib.get_close_matches(name, known, 1)]
            cure = f"Did you mean {close[0]}?" if close else "Keys are the long options in --help."
            raise UsageError(f"{path}: unknown key '{key}'. {cure}")
        if name in values:
            raise UsageError(f"{path}: {key} is given twice.")
        values[name] = value
    return values


def format_config(values: Mapping[str, object], folder: Path) -> str:
    """TOML for a file in `folder`, to which its paths are relative."""

    def relative(path: Path) -> str:
        return os.path.relpath(path, folder)

    # JSON spells strings, numbers, booleans and arrays as TOML does.
    return "".join(
        f"{name.replace('_', '-')} = {json.dumps(value, default=relative, ensure_ascii=False)}\n"
        for name, value in values.items()
        if value is not None
    )
