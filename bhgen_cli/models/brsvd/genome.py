"""The first pass over the genotypes, and the choice of a solver that fits in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal, get_args

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.errors import DataError
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.models.brsvd.decomposition import Decomposition
from bhgen_cli.models.brsvd.iterative import Iterative, Workers
from bhgen_cli.models.brsvd.kinship import Kinship, Trait
from bhgen_cli.models.brsvd.options import BrsvdOptions
from bhgen_cli.models.panels import Panel, panel_size, panels_of
from bhgen_cli.parallel import ordered_map
from bhgen_cli.resources import available_memory, require_memory

Method = Literal["over samples", "over variants", "iterative"]

LARGEST_DECOMPOSITION = 20_000
# Genotypes up to this size are kept for the second pass, which saves decoding them again.
_CACHE_BYTES = 2**28
_PROGRAM_BYTES = 2e8


@dataclass(frozen=True)
class Shape:
    n_samples: int
    n_variants: int
    dosages: bool

    @property
    def genotype_bytes(self) -> float:
        return self.n_variants * (self.n_samples * (4 if self.dosages else 0.25) + 200)

    def bytes_needed(self, method: Method, loco: bool) -> float:
        """On one thread. With `loco` two solvers are alive at once."""
        n, k = self.n_samples, self.n_variants
        if method == "over samples":
            held, solver = min(self.genotype_bytes, _CACHE_BYTES), 24 * n * n
        elif method == "over variants":
            held, solver = self.genotype_bytes, 24 * n * k + 32 * k * k
        else:
            held, solver = self.genotype_bytes, 16_000 * n
        return _PROGRAM_BYTES + held + solver * (1 + loco) + self.bytes_a_thread(method)

    def bytes_a_thread(self, method: Method) -> float:
        n = self.n_samples
        panel = n * min(panel_size(n), self.n_variants)
        if method == "over samples":
            return 8 * panel + 8 * n * n
        return panel * (32 if method == "over variants" else 8 if self.dosages else 1)


def choose_method(shape: Shape, options: BrsvdOptions) -> Method:
    """Refuses a study that the chosen solver cannot hold."""
    n, k = shape.n_samples, shape.n_variants
    needs = {method: shape.bytes_needed(method, options.loco) for method in get_args(Method)}
    # Either Gram matrix gives the answer; that of the variants is the more precise, if it fits.
    room = max(available_memory(), needs["over samples"])
    exact: Method = "over variants" if k < n and needs["over variants"] <= room else "over samples"
    side = k if exact == "over variants" else n
    affordable = side <= LARGEST_DECOMPOSITION and needs[exact] <= available_memory()
    size = f"{n:,} samples and {k:,} or more variants"
    if options.solver == "decomposition" or (options.solver == "auto" and affordable):
        cure = "--solver iterative with --engine fast needs less."
        require_memory(needs[exact], f"Decomposing {size}", cure)
        return exact
    cure = "Give the job more, or choose fewer variants with --extract."
    require_memory(needs["iterative"], f"Holding {size}", cure)
    return "iterative"


class Genome:
    """All variants of one run. Making it is the first pass; `panels` is the second."""

    def __init__(
        self,
        read: Callable[[], Iterable[GenotypeBlock]],
        options: BrsvdOptions,
        workers: Workers,
    ) -> None:
        self._read, self._options, self._workers = read, options, workers
        self._held: list[Panel] = []
        self._chromosomes: list[str] = []
        self._lower = np.zeros((0, 0))
        self.shape, self.on_x = Shape(0, 0, False), False
        self.method: Method = "iterative"
        stream = self._surveyed(self._from_files())
        for panel in stream:
            self._held.append(panel)
            self.method = choose_method(self.shape, options)
            if self.method == "over samples":
                self._lower = self._kinship_of(chain(self._held[:], self._cached(stream)))
        if options.loco and len(self._chromosomes) == 1:
            raise DataError(
                f"--loco needs two or more chromosomes, and all variants are on "
                f"{self._chromosomes[0]}. Add the others, or leave out --loco."
            )

    def _from_files(self) -> Iterator[Panel]:
        return panels_of(self._read(), self._options.standardize, self._options.loco)

    def _surveyed(self, panels: Iterable[Panel]) -> Iterator[Panel]:
        for panel in panels:
            block = panel.minor
            self.shape = Shape(block.n_samples, panel.first + len(panel), block.has_dosages)
            self.on_x |= bool(panel.variants.on_x().any())
            if self._options.loco and [panel.chromosome] != self._chromosomes[-1:]:
                if panel.chromosome in self._chromosomes:
                    raise DataError(
                        f"--loco needs each chromosome's variants together, but chromosome "
                        f"{panel.chromosome} starts again at {panel.variants.id[0]}. Sort the file."
                    )
                self._chromosomes.append(panel.chromosome)
            yield panel

    def _cached(self, panels: Iterable[Panel]) -> Iterator[Panel]:
        for panel in panels:
            if self.shape.genotype_bytes <= _CACHE_BYTES:
                self._held.append(panel)
            else:
                self._held.clear()
            yield panel

    def _kinship_of(self, panels: Iterable[Panel]) -> Floats:
        total = np.zeros((self.shape.n_samples,) * 2)
        for share in ordered_map(Panel.kinship, panels, self.threads):
            total += share
        return total

    @property
    def threads(self) -> int:
        """As many of those asked for as the memory can feed."""
        spare = available_memory() - self.shape.bytes_needed(self.method, self._options.loco)
        extra = max(int(spare / self.shape.bytes_a_thread(self.method)), 0)
        return min(self._workers.threads, 1 + extra)

    def panels(self) -> Iterator[Panel]:
        return iter(self._held) if self._held else self._from_files()

    def kinship(self, trait: Trait, without: Sequence[Panel] = ()) -> Kinship:
        if self.method == "over samples":
            lower = self._lower - self._kinship_of(without) if without else self._lower
            return Decomposition.over_samples(trait, lower, self.threads)
        left_out = {panel.first for panel in without}
        panels = [panel for panel in self._held if panel.first not in left_out]
        if self.method == "over variants":
            return Decomposition.over_variants(trait, panels)
        return Iterative(trait, panels, self._workers._replace(threads=self.threads))
