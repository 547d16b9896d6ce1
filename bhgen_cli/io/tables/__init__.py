"""The one table reader: delimited text as people save it, compressed or not, and Parquet."""

from bhgen_cli.io.tables.encode import encode_columns
from bhgen_cli.io.tables.read import read_table, read_table_batches
from bhgen_cli.io.tables.source import first_lines, read_lines
from bhgen_cli.io.tables.table import Table

__all__ = [
    "Table",
    "encode_columns",
    "first_lines",
    "read_lines",
    "read_table",
    "read_table_batches",
]
