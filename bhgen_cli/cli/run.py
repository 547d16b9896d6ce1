"""One run of a command: its log, its files and its record."""

import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from bhgen_cli import __version__
from bhgen_cli.arrays import Columns, Floats
from bhgen_cli.cli import terminal
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io import provenance, results
from bhgen_cli.io.checkpoint_file import CheckpointFile
from bhgen_cli.io.output import Staging, TableWriter, as_arrow
from bhgen_cli.kernels.interrupts import ignore_signals
from bhgen_cli.ledger import Ledger
from bhgen_cli.mcmc.chains import ChainOptions, Samples, Sampling
from bhgen_cli.mcmc.checkpoint import Checkpoint
from bhgen_cli.models.evidence import BayesFactors, Parameter, highest
from bhgen_cli.options import option
from bhgen_cli.parallel import DEFAULT_SEED
from bhgen_cli.resources import PROGRAM_BYTES, available_threads, require_memory
from bhgen_cli.text import counted, printable, take

UNCONVERGED_STATUS = 3
_TOP_ROWS = 10
# Made to be read by later runs, so a run with the same prefix does not clear them away.
_REUSED_OUTPUTS = ("hyper.json", "counts.tsv", "counts.tsv.gz")


@dataclass(frozen=True)
class RunOptions:
    """Output and run"""

    out: Path | None = option(None, "Where results go; folders are made.", metavar="PREFIX")
    compress: bool = option(False, "Write tables as BGZF .tsv.gz.")
    report: bool = option(False, "Also write PREFIX.report.html.")
    preset: Literal["paper"] | None = option(None, "Set the defaults to the published model's.")
    seed: int = option(DEFAULT_SEED, "Seed of all random draws.", at_least=0)
    threads: int | None = option(
        None,
        "Never changes a result. Default: the CPUs this job may use.",
        at_least=1,
        at_most=1024,
    )
    dry_run: bool = option(False, "Check and match the inputs, and fit nothing.")
    quiet: bool = option(False, "Print only warnings and errors.")


class EarlyEnd(Exception):
    """Ends a command that has done all that was asked of it."""


class Run(Ledger):
    """Nothing takes its real name until `execute` has seen the command succeed."""

    def __init__(self, command: str, options: RunOptions, resolved: Mapping[str, Any]) -> None:
        super().__init__(options.threads or available_threads())
        self.command, self.options, self.seed = command, options, options.seed
        self.paper, self.has_out = options.preset == "paper", options.out is not None
        self.resolved = {**resolved, "threads": self.threads}
        self.diagnostics: dict[str, Any] = {}
        self.unconverged = False
        self.extra_record: dict[str, Any] = {}
        self._seconds: dict[str, float] = {}
        self._finding: dict[str, Any] = {"summary": "", "top": {}}
        self._staging, self._open_files = Staging(), ExitStack()
        self._checkpoint: CheckpointFile | None = None
        self._showing_progress = False

    def show(self, message: str, *, warning: bool) -> None:
        if warning or not self.options.quiet:
            terminal.log(f"Warning: {message}" if warning else message)

    @contextmanager
    def progress(self, label: str, total: float | None) -> Iterator[Callable[[float], None]]:
        display: Callable[[str, float | None], AbstractContextManager[Callable[[float], None]]]
        display = terminal.progress_bar if sys.stderr.isatty() else terminal.progress_lines
        was_showing, self._showing_progress = self._showing_progress, True
        if self.options.quiet or was_showing:
            display = super().progress
        try:
            with display(label, total) as advance:
                yield advance
        finally:
            self._showing_progress &= was_showing

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[name] = self._seconds.get(name, 0) + time.perf_counter() - start

    def stop_if_dry(self, plan: str) -> None:
        """Call it between reading and fitting."""
        for name in ("variants", "genes") if self.resolved.get("genes") else ("variants",):
            self._spare_inputs(self.final_path(self._table_suffix(name)))
        if self.options.dry_run:
            self._finding["summary"] = f"Dry run. {plan}"
            raise EarlyEnd

    def identity(self) -> dict[str, Any]:
        described = provenance.identity(self.resolved, self.inputs)
        return {"command": self.command, "version": __version__, **described}

    def sampling(self, options: ChainOptions) -> Sampling:
        """Ask once the inputs are read: they identify the checkpoint."""
        if self.has_out and self._checkpoint is None:
            path = self.final_path("checkpoint")
            self._checkpoint = CheckpointFile(path, options.resume, self.identity(), self)
        checkpoint = self._checkpoint or Checkpoint()
        return Sampling(
            self.seed, options.chains, options.iterations, self.threads, checkpoint, self.progress
        )

    def record_chains(self, samples: Samples) -> None:
        self.diagnostics |= {
            "chains": len(samples.draws),
            "iterations": samples.sweeps,
            "max_r_hat": max(samples.r_hat, default=None),
            "min_ess": min(samples.ess, default=None),
            "converged": samples.converged,
        }
        self.write_table("traces", results.trace_table(samples))
        if not samples.converged:
            self._warn_unconverged(f"The chains, after {samples.sweeps:,} iterations,")

    def mark_unconverged(self, number: int, what: str) -> None:
        self.diagnostics |= {"converged": not number, f"unconverged_{what}": number}
        if number:
            self._warn_unconverged(f"The chains of {number:,} {what}")

    def _warn_unconverged(self, subject: str) -> None:
        fixed = self.resolved.get("iterations") is not None
        cure = "Raise --iterations, or leave it out." if fixed else "--iterations runs them longer."
        self.miss_target(f"{subject} have not met the convergence targets. {cure}")

    def miss_target(self, warning: str) -> None:
        """Sampling fell short. That sets the exit status, unless the user fixed its length."""
        self.diagnostics["converged"] = False
        self.unconverged |= self.resolved.get("iterations") is None
        self.warn(warning)

    def conclude(self, summary: str, top: Columns | None = None, by: Floats | None = None) -> None:
        """What the run found, and a table whose first rows, or those highest in `by`, are shown."""
        rows = slice(_TOP_ROWS) if by is None else highest(by, _TOP_ROWS)
        columns = {name: take(as_arrow(v), rows).to_pylist() for name, v in (top or {}).items()}
        self._finding = {"summary": summary, "top": columns}

    def final_path(self, suffix: str) -> Path:
        return Path(f"{self.options.out}.{suffix}")

    def path(self, suffix: str) -> Path:
        """Where to write PREFIX.suffix for now."""
        self._spare_inputs(self.final_path(suffix))
        return self._staging.temporary(self.final_path(suffix))

    def _spare_inputs(self, output: Path) -> None:
        if output.exists() and self._is_input(output):
            raise UsageError(f"--out would overwrite the input {output}. Choose another prefix.")

    def _is_input(self, path: Path) -> bool:
        return any(Path(name).exists() and path.samefile(name) for name in self.inputs)

    def _table_suffix(self, name: str) -> str:
        return f"{name}.tsv.gz" if self.options.compress else f"{name}.tsv"

    def open_table(self, name: str) -> TableWriter:
        path = self.path(self._table_suffix(name))
        writer = TableWriter(path, self.options.compress, threads=self.threads)
        return self._open_files.enter_context(writer)

    def write_table(self, name: str, columns: Columns) -> Path:
        if self.has_out:
            with self.stage("write"):
                self.open_table(name).append(columns)
        return self.final_path(self._table_suffix(name))

    def write_bayes_factors(self, levels: Sequence[BayesFactors]) -> None:
        self.write_table("bf", results.bayes_factor_table(levels))

    def write_parameters(self, parameters: Sequence[Parameter]) -> None:
        self.write_table("parameters", results.parameter_table(parameters))

    def execute(self, command: Callable[[], None]) -> int:
        """Runs the command and returns the exit status."""
        writing = self.has_out and not self.options.dry_run
        try:
            require_memory(PROGRAM_BYTES, "bhgen itself", "Give the job more.")
            if writing:
                self._check_destination()
            with self.stage("total"), suppress(EarlyEnd):
                command()
            for (kind, reason), number in self.dropped_by_reason().items():
                self.info(f"Dropped {counted(number, kind)}: {reason}.")
            if writing:
                self._complete()
        finally:
            with suppress(OSError):
                self._open_files.close()
            self._staging.discard()
        self._say_goodbye(list(self._staging.files) if writing else [])
        return UNCONVERGED_STATUS if self.unconverged else 0

    def _check_destination(self) -> None:
        """Finds out now, not after hours of fitting, that the results cannot be written."""
        record = self.final_path("run.json")
        try:
            probe = Staging().temporary(record)
            probe.touch()
            probe.unlink()
        except OSError as error:
            raise DataError(f"Cannot write {record}: {error.strerror}. Change --out.") from None

    def _complete(self) -> None:
        if not self.command.startswith("simulate"):
            self.write_table("dropped", results.dropped_table(self.dropped))
        self._open_files.close()
        prefix = len(self.final_path("").name)
        files = {final.name[prefix:]: temporary for final, temporary in self._staging.files.items()}
        record = provenance.plain(self._record(files))
        if self.options.report:
            from bhgen_cli.report.page import write_report

            write_report(self.path("report.html"), record, files)
            record["outputs"]["report.html"] = self.path("report.html").stat().st_size
        provenance.write_record(self.path("run.json"), record)
        outdated = self._outdated_results()
        ignore_signals()
        # Without its run.json, a half-renamed set of files does not pass for a finished run.
        for path in [self.final_path("run.json"), *outdated]:
            path.unlink(missing_ok=True)
        self._staging.commit()
        if self._checkpoint:
            self._checkpoint.remove()

    def _outdated_results(self) -> list[Path]:
        """What this command wrote here last time and would now leave beside newer tables."""
        try:
            earlier = provenance.read_record(self.final_path("run.json"), ["command", "outputs"])
        except DataError:
            return []
        is_simulation = self.command.startswith("simulate")
        if earlier["command"] != self.command or self.resolved.get("fit_only") or is_simulation:
            return []
        paths = [self.final_path(s) for s in earlier["outputs"] if s not in _REUSED_OUTPUTS]
        return [
            path
            for path in paths
            if path.is_file() and path not in self._staging.files and not self._is_input(path)
        ]

    def _record(self, files: Mapping[str, Path]) -> dict[str, Any]:
        dropped = self.dropped_by_reason().items()
        return {
            "version": __version__,
            "command": self.command,
            "command_line": shlex.join(["bhgen", *sys.argv[1:]]),
            "options": self.resolved,
            "inputs": self.inputs,
            "outputs": {suffix: path.stat().st_size for suffix, path in files.items()},
            "counts": self.counts,
            "dropped": [{"kind": k, "reason": reason, "count": n} for (k, reason), n in dropped],
            "diagnostics": self.diagnostics,
            "warnings": self.warnings,
            "notes": self.notes,
            "seconds": {name: round(seconds, 4) for name, seconds in self._seconds.items()},
            **self._finding,
            **self.extra_record,
        }

    def _say_goodbye(self, written: list[Path]) -> None:
        if self.options.quiet:
            return
        parts = [printable(self._finding["summary"])]
        if any(self._finding["top"].values()):
            parts.append(terminal.format_table(self._finding["top"]))
        if written:
            parts.append("\n".join(["Wrote:", *(f"  {path}" for path in written)]))
        print("\n" + "\n\n".join(filter(None, parts)))
