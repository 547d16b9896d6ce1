"""A run's tables, read back with only the columns that the page needs."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bhgen_cli.errors import DataError

Frame = Any
_TEXT = dict.fromkeys(["variant_id", "gene", "id", "parameter", "top_variant"], str)


@dataclass(frozen=True)
class RunTables:
    """`files` maps each output's suffix to where it is now, which may be a temporary name."""

    files: Mapping[str, Path]

    def read(self, name: str, columns: Sequence[str] | None = None) -> Frame:
        """Those of the columns that the table has. Empty if the run wrote no such table."""
        for suffix, compression in ((f"{name}.tsv", None), (f"{name}.tsv.gz", "gzip")):
            if suffix not in self.files:
                continue
            try:
                return pd.read_csv(
                    self.files[suffix],
                    sep="\t",
                    compression=compression,
                    usecols=None if columns is None else columns.__contains__,
                    dtype=_TEXT | {"chromosome": "category"},
                    keep_default_na=False,
                    na_values=["NA"],
                    quoting=csv.QUOTE_NONE,
                )
            except (ValueError, EOFError) as error:
                raise DataError(f"{self.files[suffix]} is not as bhgen wrote it: {error}") from None
        return pd.DataFrame()
