"""The JSON files that runs leave for each other, and how two runs tell if they are the same."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bhgen_cli.errors import DataError

SCHEMA_VERSION = 1
# Options that cannot change a result.
_INCIDENTAL = {"out", "compress", "threads", "dry_run", "quiet", "report", "resume"}
_SAMPLES, _SAMPLE_BYTES = 64, 1 << 16


def plain(value: Any) -> Any:
    """In JSON's own types. A number that is not finite becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    path.write_text(
        json.dumps(plain({"schema_version": SCHEMA_VERSION, **record}), indent=1) + "\n"
    )


def read_record(path: Path, keys: Iterable[str]) -> dict[str, Any]:
    """A file from `write_record`, which must have these keys."""
    if not path.is_file():
        raise DataError(f"{path} does not exist. Did that run finish?")
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(record, dict) or not isinstance(record.get("schema_version"), int):
        raise DataError(f"{path} was not written by bhgen.")
    if record["schema_version"] > SCHEMA_VERSION:
        raise DataError(f"{path} was written by a later bhgen. Upgrade this one.")
    for key in keys:
        if key not in record:
            raise DataError(f"{path} is not the kind of file wanted here: it has no '{key}'.")
    return record


def content_digest(path: Path) -> str:
    """Of a whole small file, or of 64 stretches of a large one, since a shard must not read it."""
    if not path.is_file():
        return "stream"
    size = path.stat().st_size
    digest = hashlib.blake2b(str(size).encode(), digest_size=12)
    with path.open("rb") as file:
        for start in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            file.seek(start)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def identity(options: Mapping[str, Any], inputs: Iterable[str]) -> dict[str, Any]:
    """What decides a result. Files count by content, as a pipeline may stage them anywhere."""

    def placeless(value: Any) -> Any:
        if isinstance(value, tuple):
            return [placeless(item) for item in value]
        return "FILE" if isinstance(value, Path) else plain(value)

    return {
        "options": {k: placeless(v) for k, v in options.items() if k not in _INCIDENTAL},
        "inputs": [[Path(name).name, content_digest(Path(name))] for name in inputs],
    }


@dataclass(frozen=True)
class RunFiles:
    """A finished run, found by its prefix or its run.json."""

    prefix: Path
    record: dict[str, Any]

    @staticmethod
    def read(named: Path) -> RunFiles:
        prefix = Path(str(named).removesuffix(".run.json"))
        keys = ["command", "options", "inputs", "outputs"]
        return RunFiles(prefix, read_record(Path(f"{prefix}.run.json"), keys))

    def path(self, suffix: str) -> Path:
        return Path(f"{self.prefix}.{suffix}")

    def check_whole(self) -> None:
        for suffix, size in self.record["outputs"].items():
            path = self.path(suffix)
            if not suffix.endswith(".html") and not (path.exists() and path.stat().st_size == size):
                raise DataError(f"{path} is missing, truncated or changed. Run that shard again.")
