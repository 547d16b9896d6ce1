"""Splitting a run among jobs.

A shardable command computes rows that do not depend on each other, and hands them to `gather`
with its module's `finish`. A shard also stores those rows at full precision, so that
`bhgen merge` can call the same `finish` on all of them.
"""

import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.ipc

from bhgen_cli.arrays import Columns
from bhgen_cli.cli.run import EarlyEnd, Run
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io import provenance, results
from bhgen_cli.io.output import as_arrow
from bhgen_cli.io.parts import Shard
from bhgen_cli.options import option
from bhgen_cli.text import take, to_numpy

Json = dict[str, Any]
Finish = Callable[[Run, Mapping[str, Columns], Mapping[str, Any]], None]
ORDER = "order"


@dataclass(frozen=True)
class ShardOptions:
    """Clusters"""

    shard: str | None = option(None, "Do part I of N; bhgen merge joins the parts.", metavar="I/N")
    fit_only: bool = option(False, "Stop once PREFIX.hyper.json is learned, for shards to share.")
    hyper: Path | None = option(None, "Reuse this PREFIX.hyper.json instead of learning it.")

    def __post_init__(self) -> None:
        if self.fit_only and (self.part or self.hyper):
            raise UsageError("--fit-only learns from all the data: it takes no --shard or --hyper.")

    @property
    def part(self) -> Shard | None:
        return None if self.shard is None else Shard.parse(self.shard)


def _fit_only_command() -> str:
    words, arguments = ["bhgen"], iter(sys.argv[1:])
    for word in arguments:
        if word in ("--shard", "--out"):
            next(arguments, None)
        elif not word.startswith(("--shard=", "--out=")):
            words.append(word)
    return shlex.join([*words, "--fit-only", "--out", "fit"])


def learn_or_load(run: Run, sharding: ShardOptions, learn: Callable[[], Json] | None) -> Json:
    """What the command learns across variants. `learn` is None where there is nothing to learn."""
    values: Json = {}
    if sharding.hyper:
        record = provenance.read_record(sharding.hyper, ["command", "values"])
        run.note_input(sharding.hyper)
        if record["command"] != run.command:
            raise DataError(f"{sharding.hyper} is for {record['command']}, not {run.command}.")
        values = record["values"]
        if learn and not values:
            raise DataError(
                f"{sharding.hyper} was made with options that learn nothing. Fit again."
            )
    elif learn and sharding.part:
        raise UsageError(
            "A shard needs what is learned across all variants. Add --hyper fit.hyper.json, after "
            f"running:\n  {_fit_only_command()}"
        )
    elif learn:
        with run.stage("learn"):
            values = provenance.plain(learn())
    if sharding.fit_only or (values and not sharding.part):
        write_hyper(run, values)
    if sharding.fit_only:
        run.conclude(f"Give each shard --hyper {run.final_path('hyper.json')}.")
        raise EarlyEnd
    if sharding.part:
        run.extra_record["shard"] = {"hyper": values}
    return values


def write_hyper(run: Run, values: Json) -> None:
    final, given = run.final_path("hyper.json"), run.resolved.get("hyper")
    if run.has_out and not (given and final.resolve() == Path(given).resolve()):
        provenance.write_record(run.path("hyper.json"), {"command": run.command, "values": values})


def gather(
    run: Run, sharding: ShardOptions, finish: Finish, tables: Mapping[str, Columns], context: Json
) -> None:
    context = provenance.plain(context)
    stored = {
        name: pa.table({key: as_arrow(values) for key, values in columns.items()})
        for name, columns in tables.items()
    }
    if sharding.part:
        run.extra_record.setdefault("shard", {}).update(
            part=[sharding.part.index, sharding.part.count],
            identity=run.identity(),
            tables=list(tables),
            context=context,
            counts=dict(run.counts),
            warnings=list(run.warnings),
            unconverged=run.unconverged,
        )
        dropped = {key: as_arrow(v) for key, v in results.dropped_table(run.dropped).items()}
        for name, table in (stored | {"dropped": pa.table(dropped)}).items():
            with pa.ipc.new_file(str(run.path(f"{name}.arrow")), table.schema) as file:
                file.write(table)
    finish(run, {name: in_order(table) for name, table in stored.items()}, context)


def in_order(table: Any) -> Columns:
    """Stored rows as `finish` takes them: numbers in NumPy, and sorted if they have an order."""
    columns = {}
    for name in table.column_names:
        values = as_arrow(table[name])
        is_whole = pa.types.is_integer(values.type) and not values.null_count
        columns[name] = (
            to_numpy(values) if is_whole or pa.types.is_floating(values.type) else values
        )
    if ORDER not in columns:
        return columns
    rows = np.argsort(columns.pop(ORDER), kind="stable")
    return {name: take(values, rows) for name, values in columns.items()}
