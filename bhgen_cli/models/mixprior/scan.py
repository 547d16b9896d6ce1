"""Every variant's likelihood, kept once the genotypes have gone by, and the posteriors from it."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.mixprior.components import Components
from bhgen_cli.models.mixprior.curves import Curves
from bhgen_cli.models.mixprior.posterior import MixtureSampler, by_quadrature, within_components
from bhgen_cli.parallel import ordered_map, slices
from bhgen_cli.text import join
from bhgen_cli.variants import Variants

_INTEGRATED_AT_ONCE = 8192
_SAMPLED_AT_ONCE = 128


@dataclass(frozen=True)
class Scan:
    """`ordinary` holds the frequentist columns. The curves are in units of `scale`.

    They stay in the pieces in which they were made, since joining them would double the memory.
    """

    variants: Variants
    ordinary: dict[str, Array]
    pieces: Sequence[Curves]
    scale: Floats

    def __len__(self) -> int:
        return len(self.variants)

    @staticmethod
    def concat(parts: Sequence[Scan], threads: int = 1) -> Scan:
        names = parts[0].ordinary
        columns = ([part.ordinary[name] for part in parts] for name in names)
        return Scan(
            Variants.concat([part.variants for part in parts], threads),
            dict(zip(names, ordered_map(np.concatenate, columns, threads), strict=True)),
            [piece for part in parts for piece in part.pieces],
            np.concatenate([part.scale for part in parts]),
        )

    @cached_property
    def _firsts(self) -> list[int]:
        return [0, *accumulate(map(len, self.pieces))]

    def curves(self, rows: slice) -> Curves:
        first = min(bisect_right(self._firsts, rows.start), len(self.pieces)) - 1
        last = max(bisect_left(self._firsts, rows.stop), first + 1)
        return Curves.concat(
            [
                piece.take(slice(max(rows.start - offset, 0), rows.stop - offset))
                for piece, offset in zip(
                    self.pieces[first:last], self._firsts[first:], strict=False
                )
            ]
        )

    def within_components(self, components: Components, threads: int) -> Floats:
        def part(rows: slice) -> dict[str, Array]:
            return {"parts": within_components(self.curves(rows), components)}

        return self._collect(part, _INTEGRATED_AT_ONCE, Sampling(threads=threads))["parts"]

    def integrate(
        self, components: Components, parts: Floats, weights: Floats, threads: int
    ) -> dict[str, Array]:
        def part(rows: slice) -> dict[str, Array]:
            curves = self.curves(rows)
            return by_quadrature(curves, components, parts[rows], weights[rows], self.scale[rows])

        return self._collect(part, _INTEGRATED_AT_ONCE, Sampling(threads=threads))

    def sample(self, sampler: MixtureSampler, weights: Floats) -> dict[str, Array]:
        def compute(rows: slice) -> dict[str, Array]:
            own = self.variants.take(rows)
            names = join(":", own.id, own.position).to_pylist()
            return sampler.sample(self.curves(rows), weights[rows], names, self.scale[rows])

        def part(rows: slice) -> dict[str, Array]:
            return sampler.sampling.remember(f"variants {rows.start}", lambda: compute(rows))

        return self._collect(part, _SAMPLED_AT_ONCE, sampler.sampling)

    def _collect(
        self, part: Callable[[slice], dict[str, Array]], size: int, sampling: Sampling
    ) -> dict[str, Array]:
        columns: dict[str, Array] = {}

        def fill(rows: slice) -> int:
            for name, values in part(rows).items():
                if name not in columns:
                    columns.setdefault(name, np.empty((len(self), *values.shape[1:]), values.dtype))
                columns[name][rows] = values
            return int(rows.stop - rows.start)

        with sampling.progress("variants", len(self)) as advance:
            for done in ordered_map(fill, slices(len(self), size), sampling.threads):
                advance(done)
        return columns
