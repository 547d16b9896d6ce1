"""Linkage disequilibrium: which SNPs to prune, and which pairs the sampler should move together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Floats, Ints, Singles

_BLOCK = 512
# Partners are sought among this many slots on each side, in the order of the variants.
_WINDOW = 1024
_MOST_PARTNERS = 12
_WEAKEST_LINK = 0.3


class Links(NamedTuple):
    """Slot s is correlated with `partner[start[s]:start[s + 1]]`, strongest first."""

    start: Ints
    partner: Ints
    correlation: Floats


def _unit_rows(values: Singles | NDArray[np.int16]) -> Singles:
    rows = values.astype(np.float32, copy=False)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    unit: Singles = rows / np.maximum(lengths, np.float32(1e-6))[:, None]
    return unit


def find_proxies(genotypes: Singles, n_called: Ints, most_r2: float) -> Ints:
    """For each SNP of one gene, the SNP that stands for it: itself, if it is kept.

    The best-called SNPs are kept first, and then the earliest. The trait plays no part.
    """
    proxy = np.arange(len(genotypes))
    if most_r2 >= 1:
        return proxy
    unit = _unit_rows(genotypes - genotypes.mean(axis=1, keepdims=True))
    r2 = (unit @ unit.T) ** 2
    is_kept = np.zeros(len(proxy), np.bool_)
    for snp in np.argsort(-n_called, kind="stable"):
        if not np.any(r2[snp, is_kept] > most_r2):
            is_kept[snp] = True
    return np.where(is_kept, proxy, np.argmax(np.round(r2, 5) * is_kept, axis=1))


def find_links(genotypes: NDArray[np.int16], variant: Ints) -> Links:
    """Between slots of any genes. `variant` gives each slot's row of `genotypes`."""
    order = np.argsort(variant, kind="stable")
    found: list[tuple[Ints, Ints, Singles]] = []
    for first in range(0, len(order), _BLOCK):
        slots = order[first : first + _BLOCK]
        near = order[max(first - _WINDOW, 0) : first + _BLOCK + _WINDOW]
        r = _unit_rows(genotypes[variant[slots]]) @ _unit_rows(genotypes[variant[near]]).T
        r[slots[:, None] == near] = 0
        best = np.argsort(-np.abs(r), axis=1, kind="stable")[:, :_MOST_PARTNERS]
        strongest = np.take_along_axis(r, best, axis=1)
        row, rank = np.nonzero(np.abs(strongest) > _WEAKEST_LINK)
        found.append((slots[row], near[best[row, rank]], strongest[row, rank]))
    slot, partner, correlation = map(np.concatenate, zip(*found, strict=True))
    by_slot = np.argsort(slot, kind="stable")
    start = np.searchsorted(slot[by_slot], np.arange(len(variant) + 1))
    return Links(start, partner[by_slot], correlation[by_slot].astype(np.float64))
