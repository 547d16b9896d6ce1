"""`bhgen merge`: joins shards into what one run would have written."""

import importlib
from pathlib import Path
from typing import Annotated

import typer

from bhgen_cli.cli.run import Run, RunOptions
from bhgen_cli.cli.shards import in_order, write_hyper
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.shard_set import ShardSet

_SHARDABLE = ("ibri", "mixprior", "pool-test")


def command(
    prefixes: Annotated[
        list[Path],
        typer.Argument(
            help="Each shard's --out, or its run.json, in any order.", metavar="PREFIX..."
        ),
    ],
    out: Annotated[Path, typer.Option(help="Where results go.", metavar="PREFIX")],
    compress: Annotated[bool, typer.Option("--compress", help="Write BGZF .tsv.gz.")] = False,
    report: Annotated[bool, typer.Option("--report", help="Also write an HTML report.")] = False,
    threads: Annotated[int | None, typer.Option(min=1, help="Threads for writing.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the shards.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")] = False,
) -> int:
    """Join shards into what one run would have written, with FDR and Bayes factors recomputed.

    Example: bhgen merge part1 part2 --out whole
    """
    shards = ShardSet.read(prefixes)
    first, part = shards.runs[0].record, shards.parts[0]
    if first["command"] not in _SHARDABLE:
        raise DataError(f"{shards.runs[0].prefix} is from {first['command']}, which has no shards.")
    if any(out.resolve() == run.prefix.resolve() for run in shards.runs):
        raise UsageError(f"--out {out} would overwrite a shard. Choose another prefix.")
    preset, seed = first["options"]["preset"], first["options"]["seed"]
    options = RunOptions(out, compress, report, preset, seed, threads, dry_run, quiet)
    own = {"out": out, "compress": compress, "report": report, "quiet": quiet, "shard": None}
    run = Run(first["command"], options, first["options"] | own)

    def merge() -> None:
        run.stop_if_dry(f"Would merge {len(shards.runs)} shards of {run.command}.")
        run.inputs |= first["inputs"]
        run.extra_record["merged"] = [shard.prefix for shard in shards.runs]
        run.unconverged = any(part["unconverged"] for part in shards.parts)
        shards.replay(run)
        if part["hyper"]:
            write_hyper(run, part["hyper"])
        with run.stage("read"):
            tables = {name: in_order(shards.table(name)) for name in part["tables"]}
        module = importlib.import_module(f"bhgen_cli.cli.{run.command.replace('-', '_')}")
        module.finish(run, tables, part["context"])

    return run.execute(merge)
