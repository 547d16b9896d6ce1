"""The mixture prior's components, by name or from a TOML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.config import read_toml
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.mixprior.components import NAMED_COMPONENTS, Component, Components

_TABLES = ("protective", "null", "risk")
_RANGES = {
    "mean": (-10, 10),
    "sd": (0, 100),
    "variance": (0, 1e4),
    # With a shape of 1 or less, an effect has no finite variance.
    "shape": (1.1, 1e5),
    "rate": (1e-8, 1e4),
}
_NARROWEST = 1e-12


def read_components(choice: str, ledger: Ledger) -> Components:
    """Without [protective], it mirrors [risk]. Without [null], the null effect is exactly 0."""
    if choice in NAMED_COMPONENTS:
        return NAMED_COMPONENTS[choice]
    path = Path(choice)
    if not path.is_file():
        raise UsageError(
            f"--components {choice} is neither a file nor one of {', '.join(NAMED_COMPONENTS)}."
        )
    ledger.note_input(path)
    tables = {name.lower(): table for name, table in read_toml(path).items()}
    for name, table in tables.items():
        if name not in _TABLES or not isinstance(table, dict):
            raise DataError(f"{path}: '{name}' is not a table [protective], [null] or [risk].")
    if "risk" not in tables:
        raise DataError(f"{path} has no [risk] table. Add one, with a mean and an sd.")
    parts = {name: _component(f"{path}, [{name}]", table) for name, table in tables.items()}
    risk = parts["risk"]
    protective = parts.get("protective", risk.mirrored())
    if not all(part.variance or part.shape for part in (protective, risk)):
        raise DataError(f"{path}: only [null] may have no spread. Give the others an sd above 0.")
    if protective.mean > 0 or risk.mean < 0:
        raise DataError(f"{path}: the mean must be <= 0 in [protective] and >= 0 in [risk].")
    return Components(protective, parts.get("null", Component()), risk)


def _component(where: str, table: Mapping[str, Any]) -> Component:
    for key, value in table.items():
        if key not in _RANGES:
            raise DataError(f"{where}: unknown key '{key}'. Use {', '.join(_RANGES)}.")
        low, high = _RANGES[key]
        if type(value) not in (int, float) or not low <= value <= high:
            raise DataError(f"{where}: {key} must be a number from {low:g} to {high:g}.")
    if "sd" in table and "variance" in table:
        raise DataError(f"{where}: give sd or variance, not both.")
    if ("shape" in table) != ("rate" in table):
        raise DataError(f"{where}: give both the shape and the rate of the precision, or neither.")
    variance = table.get("variance", table.get("sd", 0) ** 2)
    variance = variance if variance >= _NARROWEST else 0
    part = Component(table.get("mean", 0), variance, table.get("shape", 0), table.get("rate", 0))
    if part.mean and not (part.variance or part.shape):
        raise DataError(f"{where}: a component with no spread must have mean 0. Give it an sd.")
    return part
