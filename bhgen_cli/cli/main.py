"""The list of commands, and the one place where a failure becomes a message and an exit status.

A command's module is imported only when it runs, so that `bhgen --help` answers at once.
"""

import errno
import os
from typing import Annotated, Any, ClassVar

import typer
from typer.core import TyperCommand, TyperGroup

from bhgen_cli import __version__
from bhgen_cli.errors import BhgenError
from bhgen_cli.kernels.interrupts import stop_on_signals

ANALYSES = {
    "ibri": "Which genes hold rare risk variants, and which are they?",
    "genepath": "Which SNPs, genes and pathways matter in a matched study?",
    "mixprior": "What does each SNP do, given linkage or an earlier GWAS?",
    "pool-test": "Do frequencies differ between case and control pools?",
    "pool-design": "How many pools, people and reads for my budget?",
    "hlasso": "Which variants jointly predict the trait, and why?",
    "quantile-rank": "Which GWAS signals deserve follow-up, given annotations?",
    "brsvd": "What does each SNP do with all SNPs in the model?",
}
TOOLS = {
    "simulate": "Write a study with known truth, and a config that runs it.",
    "merge": "Join shards into what one run would have written.",
    "report": "Make one HTML page of a run's findings and plots.",
}
CONTEXT = {"help_option_names": ["-h", "--help"]}


def _load(*words: str) -> Any:
    from bhgen_cli.cli.binding import load_command

    return load_command(words)


class _Commands(TyperGroup):
    summaries: ClassVar[dict[str, str]] = ANALYSES | TOOLS
    parents: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = {
            name: TyperCommand(name, help=line) for name, line in self.summaries.items()
        }

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name = args[0]
        if name == "simulate" and name in self.commands:
            self.commands[name] = _Simulations(
                name=name, help=TOOLS[name], no_args_is_help=True, rich_markup_mode=None
            )
        elif name in self.commands:
            self.commands[name] = _load(*self.parents, name)
        return super().resolve_command(ctx, args)


class _Simulations(_Commands):
    summaries: ClassVar[dict[str, str]] = {name: f"A study for bhgen {name}." for name in ANALYSES}
    parents: ClassVar[tuple[str, ...]] = ("simulate",)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"bhgen {__version__}")
        raise typer.Exit


# Plain help at this level: rich takes longer to import than all the rest.
app = typer.Typer(
    cls=_Commands, no_args_is_help=True, rich_markup_mode=None, context_settings=CONTEXT
)


@app.callback(epilog="Example: bhgen simulate ibri --out study && bhgen ibri --config study.toml")
def _program(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    """Bayesian hierarchical models for genetic association studies."""


def _explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, BhgenError):
        return str(error), error.exit_status
    if isinstance(error, typer.TyperException):
        return error.format_message(), error.exit_code
    if isinstance(error, MemoryError):
        return "Out of memory. Give the job more, or analyse fewer variants at once.", 1
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"Cannot write the results: {error.strerror}. Free some space, or change --out.", 1
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else str(error), 1
    return (
        f"Unexpected {type(error).__name__}: {str(error)[:300]}\n"
        "This is a fault in bhgen. BHGEN_TRACEBACK=1 shows where, for a bug report.",
        1,
    )


def _dispatch(arguments: list[str]) -> Any:
    # An analysis is entered directly, because typer would import pydantic for the options above.
    if arguments and (name := arguments[0]) in ANALYSES:
        return _load(name).main(arguments[1:], f"bhgen {name}", standalone_mode=False, **CONTEXT)
    return typer.main.get_command(app).main(arguments, "bhgen", standalone_mode=False)


def run_program(arguments: list[str]) -> int:
    stop_on_signals()
    try:
        status = _dispatch(arguments)
    except Exception as error:
        if os.environ.get("BHGEN_TRACEBACK"):
            raise
        from bhgen_cli.cli.terminal import log

        message, status = _explain(error)
        for line in (message if message.startswith("Usage") else f"Error: {message}").split("\n"):
            log(line)
    return int(status or 0)
