"""The stored shards of one run, checked to be whole and to belong together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.ipc

from bhgen_cli.errors import DataError
from bhgen_cli.io.provenance import RunFiles
from bhgen_cli.ledger import Ledger

# Counts of these things differ from shard to shard, and add up.
_DIVIDED = ("variants", "sites", "reads", "genes")


@dataclass(frozen=True)
class ShardSet:
    """In the order of their parts."""

    runs: list[RunFiles]

    @staticmethod
    def read(prefixes: Sequence[Path]) -> ShardSet:
        runs = [RunFiles.read(prefix) for prefix in prefixes]
        for run in runs:
            if "part" not in run.record.get("shard", {}):
                raise DataError(f"{run.prefix} is not a shard: it was run without --shard.")
            _check_same_run(runs[0], run)
        _check_complete(runs)
        for run in runs:
            run.check_whole()
        return ShardSet(sorted(runs, key=lambda run: run.record["shard"]["part"]))

    @property
    def parts(self) -> list[dict[str, Any]]:
        return [run.record["shard"] for run in self.runs]

    def _tables(self, name: str) -> list[Any]:
        tables = []
        for run in self.runs:
            path = run.path(f"{name}.arrow")
            try:
                tables.append(pa.ipc.open_file(pa.memory_map(str(path))).read_all())
                tables[-1].validate(full=True)
            except pa.ArrowException:
                raise DataError(f"{path} is corrupt. Run that shard again.") from None
        return tables

    def table(self, name: str) -> Any:
        tables = self._tables(name)
        # A shard with no rows cannot know its columns' types.
        filled = [table for table in tables if len(table)]
        if not filled:
            raise DataError(f"No shard has any {name} left to analyse. See their dropped.tsv.")
        return pa.concat_tables(filled, promote_options="permissive")

    def replay(self, ledger: Ledger) -> None:
        """Gives the ledger what one run would have recorded."""
        for part in self.parts:
            for message in part["warnings"]:
                ledger.warn(message)
            for name, number in part["counts"].items():
                ledger.counts[name] = number + name.startswith(_DIVIDED) * ledger.counts[name]
        groups: dict[tuple[Any, str], list[Any]] = {}
        for table in self._tables("dropped"):
            kinds, reasons = (table[name].cast(pa.string()) for name in ("kind", "reason"))
            for kind in pc.unique(kinds).to_pylist():
                for reason in pc.unique(reasons.filter(pc.equal(kinds, kind))).to_pylist():
                    ids = table["id"].filter(
                        pc.and_(pc.equal(kinds, kind), pc.equal(reasons, reason))
                    )
                    groups.setdefault((kind, reason), []).append(ids.combine_chunks())
        for (kind, reason), lists in groups.items():
            # What every shard found alike, such as a person with no trait, is listed once.
            shared = len(lists) == len(self.runs) and all(ids.equals(lists[0]) for ids in lists)
            ledger.drop(kind, lists[0] if shared else pa.concat_arrays(lists), reason)


def _check_same_run(first: RunFiles, other: RunFiles) -> None:
    ours, theirs = (run.record["shard"]["identity"] for run in (first, other))
    differences = [
        f"different {key}s ({ours[key]} and {theirs[key]})"
        for key in ("command", "version")
        if ours[key] != theirs[key]
    ]
    differences += [
        f"different options (--{name.replace('_', '-')} is {value} in one and "
        f"{theirs['options'].get(name)} in the other)"
        for name, value in ours["options"].items()
        if name != "shard" and value != theirs["options"].get(name)
    ]
    digests = [Counter(digest for _, digest in side["inputs"]) for side in (ours, theirs)]
    differences += [
        f"different inputs ({name})"
        for name, digest in ours["inputs"] + theirs["inputs"]
        if digests[0][digest] != digests[1][digest]
    ]
    shards = [run.record["shard"] for run in (first, other)]
    if shards[0]["part"][1] != shards[1]["part"][1]:
        differences.append("different numbers of shards")
    if differences:
        raise DataError(
            f"{first.prefix} and {other.prefix} are not of one run: they have {differences[0]}."
        )


def _check_complete(runs: list[RunFiles]) -> None:
    count = runs[0].record["shard"]["part"][1]
    seen: dict[int, Path] = {}
    for run in runs:
        index = run.record["shard"]["part"][0]
        if index in seen:
            raise DataError(
                f"Shard {index}/{count} is repeated: {seen[index]} and {run.prefix}. Give it once."
            )
        seen[index] = run.prefix
    if len(seen) < count:
        missing = [
            f"{i}/{count}" for i in range(1, min(count, len(seen) + 10) + 1) if i not in seen
        ]
        raise DataError(
            f"{count - len(seen)} of {count} shards are missing: {', '.join(missing[:10])}. "
            "Run them, then merge all."
        )
