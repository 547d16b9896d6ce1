"""Turns a module's `command` function into a command line.

Each parameter of `command` is the `Run` or a dataclass of options, whose fields become flags.
"""

import importlib
import inspect
import math
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from bhgen_cli.cli.run import Run, RunOptions
from bhgen_cli.errors import UsageError
from bhgen_cli.io.config import read_config
from bhgen_cli.options import Option

# One of these on the command line replaces any of them in a config.
_GENOTYPE_FLAGS = ("vcf", "bfile", "pfile")
_METAVARS = {Path: "FILE", int: "N", float: "X", bool: " "}
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)


class _TextCommand(TyperCommand):
    """Hands over only the options that were typed, as text.

    typer would convert them with pydantic, which takes a fifth of the start-up to import.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed, unexpected, _ = self.make_parser(ctx).parse_args(list(args))
        if "help" in typed or unexpected or ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        ctx.params = typed
        return []


def _whole_number(word: str) -> int:
    """As 1000, 1000.0 or 1e3."""
    try:
        return int(word)
    except ValueError:
        if not float(word).is_integer():
            raise
        return int(float(word))


@dataclass(frozen=True)
class _Flag:
    name: str
    item_type: Any
    is_tuple: bool
    default: Any
    option: Option
    panel: str

    @property
    def spelling(self) -> str:
        return "--" + self.name.replace("_", "-")

    def parameter(self) -> inspect.Parameter:
        kind, default, shown = self.item_type, self.default, self.default not in (None, (), False)
        if self.is_tuple:
            kind, default = list[str], [str(value) for value in default]
        declared = typer.Option(
            self.spelling,
            help=self.option.help.replace("[", r"\["),
            metavar=self.option.metavar or _METAVARS.get(self.item_type),
            show_default=",".join(default) if shown and self.is_tuple else shown,
            rich_help_panel=self.panel,
        )
        return _keyword(self.name, Annotated[kind | None, declared], default)

    def negation(self) -> inspect.Parameter:
        """Lets the command line turn off a switch that a config turned on."""
        declared = typer.Option(
            f"--no-{self.spelling[2:]}",
            hidden=not self.default,
            rich_help_panel=self.panel,
            metavar=" ",
            help=f"Turn {self.spelling} off.",
        )
        return _keyword(f"no_{self.name}", Annotated[bool, declared], False)

    def parse(self, value: Any) -> Any:
        if not self.is_tuple:
            return None if value is None else self._converted(str(value))
        words = [str(item) for item in value]
        if self.item_type is not Path:
            words = [part.strip() for word in words for part in word.split(",") if part.strip()]
        return tuple(map(self._converted, words))

    def _converted(self, word: str) -> Any:
        kind, choices = self.item_type, typing.get_args(self.item_type)
        try:
            if choices or kind is bool:
                known = {choice.lower(): choice for choice in choices} or _TRUTHS
                return known[word.lower()]
            return self._checked(_whole_number(word) if kind is int else kind(word))
        except KeyError, ValueError:
            number = "numbers separated by commas" if self.is_tuple else "a number"
            plain = {bool: "true or false", int: "a whole number", float: number}
            wanted = plain.get(kind) or f"one of {', '.join(choices)}"
            raise UsageError(f"{self.spelling} takes {wanted}, not '{word}'.") from None

    def _checked(self, value: Any) -> Any:
        if not isinstance(value, int | float):
            return value
        o = self.option
        bounds = {"at least": o.at_least, "above": o.above, "at most": o.at_most, "below": o.below}
        if not (
            (isinstance(value, int) or math.isfinite(value))
            and (o.at_least is None or value >= o.at_least)
            and (o.above is None or value > o.above)
            and (o.at_most is None or value <= o.at_most)
            and (o.below is None or value < o.below)
        ):
            allowed = [f"{words} {bound:,}" for words, bound in bounds.items() if bound is not None]
            raise UsageError(
                f"{self.spelling} must be {' and '.join(allowed) or 'finite'}, not {value}."
            )
        return value

    def from_config(self, value: object, config: Path) -> object:
        """As the command line would give it, so that both pass the same checks."""
        if isinstance(value, dict) and self.is_tuple:
            value = [f"{key}={item}" for key, item in value.items()]
        if isinstance(value, dict) or (isinstance(value, list) and not self.is_tuple):
            raise UsageError(f"{config}: {self.spelling[2:]} takes a single value.")
        items = [str(item) for item in (value if isinstance(value, list) else [value])]
        if self.item_type is Path or self.option.keywords:
            items = [
                item
                if item in self.option.keywords
                else str(config.parent / Path(item).expanduser())
                for item in items
            ]
        return items if self.is_tuple else items[0]


def _keyword(name: str, annotation: object, default: object) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _flags(group: type) -> list[_Flag]:
    """The group's own flags come before those that it inherits."""
    hints, flags = typing.get_type_hints(group), []
    owners = {name: base for base in group.__mro__ for name in vars(base)}
    for field in sorted(fields(group), key=lambda field: group.__mro__.index(owners[field.name])):
        if "option" not in field.metadata:
            continue
        kind = hints[field.name]
        if typing.get_origin(kind) in (types.UnionType, typing.Union):
            (kind,) = (member for member in typing.get_args(kind) if member is not type(None))
        is_tuple = typing.get_origin(kind) is tuple
        item_type = typing.get_args(kind)[0] if is_tuple else kind
        panel = (owners[field.name].__doc__ or "").splitlines()[0].rstrip(".")
        flags.append(
            _Flag(field.name, item_type, is_tuple, field.default, field.metadata["option"], panel)
        )
    return flags


def _resolve(flags: dict[str, _Flag], typed: dict[str, Any]) -> dict[str, Any]:
    """The command line wins over a config, that over the preset, and that over the defaults."""
    given: dict[str, Any] = {}
    if "config" in typed:
        config = Path(typed["config"])
        replaced = _GENOTYPE_FLAGS if typed.keys() & _GENOTYPE_FLAGS else ()
        for name, value in read_config(config, list(flags)).items():
            if name not in replaced:
                given[name] = flags[name].from_config(value, config)
    given |= typed | {name: False for name in flags if f"no_{name}" in typed}
    values = {name: flag.parse(given.get(name, flag.default)) for name, flag in flags.items()}
    if values["preset"] == "paper":
        for name, flag in flags.items():
            if name not in given and flag.option.paper is not None:
                values[name] = flag.option.paper
    return values


def _bind(module: types.ModuleType, words: tuple[str, ...]) -> Callable[..., int]:
    hints = typing.get_type_hints(module.command)
    groups = {name: hints[name] for name in inspect.signature(module.command).parameters}
    del groups["run"]
    flags = {flag.name: flag for group in (*groups.values(), RunOptions) for flag in _flags(group)}

    def invoke(ctx: typer.Context, **_: Any) -> int:
        values = _resolve(flags, ctx.params)

        def build(group: type) -> Any:
            return group(**{flag.name: values[flag.name] for flag in _flags(group)})

        if values["out"] is None and not (values["dry_run"] or hasattr(module, "OUT_OPTIONAL")):
            raise UsageError("Say where the results go with --out PREFIX.")
        run = Run(" ".join(words), build(RunOptions), values)
        return run.execute(lambda: module.command(run, **{n: build(g) for n, g in groups.items()}))

    config = typer.Option(
        "--config",
        help="TOML file of options by their long names. The command line wins.",
        metavar="FILE",
        rich_help_panel=RunOptions.__doc__,
    )
    parameters = [_keyword("ctx", typer.Context, inspect.Parameter.empty)]
    parameters += [flag.parameter() for flag in flags.values()]
    parameters += [flag.negation() for flag in flags.values() if flag.item_type is bool]
    parameters.append(_keyword("config", Annotated[Path | None, config], None))
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return invoke


def load_command(words: tuple[str, ...]) -> Any:
    """`merge` and `report` take arguments, so they declare themselves to typer directly."""
    module = importlib.import_module(f"bhgen_cli.cli.{'.'.join(words).replace('-', '_')}")
    declares_itself = words[0] in ("merge", "report")
    function = module.command if declares_itself else _bind(module, words)
    app = typer.Typer(add_completion=False, rich_markup_mode="rich")
    paragraphs = (inspect.getdoc(module.command) or "").split("\n\n")
    unwrapped = "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
    app.command(words[-1], cls=None if declares_itself else _TextCommand, help=unwrapped)(function)
    return typer.main.get_command(app)
