"""Declares a command-line option as a field of a frozen dataclass.

The field's name gives the flag and the config key, its type the parsing, and the first line of
the class's docstring the heading in `--help`. Types: bool, int, float, str, Path, Literal, any of
these `| None`, `tuple[Path, ...]` (repeatable), and tuples of str or float (comma-separated).
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None
    at_least: float | None
    above: float | None
    at_most: float | None
    below: float | None
    paper: object
    keywords: tuple[str, ...]


def option[T](
    default: T,
    help: str,
    *,
    metavar: str | None = None,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    paper: T | None = None,
    keywords: tuple[str, ...] = (),
) -> T:
    """`paper` is the default under `--preset paper`; `keywords` are words that replace a path."""
    declared = Option(help, metavar, at_least, above, at_most, below, paper, keywords)
    return field(default=default, metadata={"option": declared})
