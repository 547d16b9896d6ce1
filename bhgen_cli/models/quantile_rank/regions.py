"""Reduces variants in LD to regions, each represented by its variant of smallest p."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bhgen_cli.arrays import Floats, Ints, Singles
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.kernels.quantile_rank_clump import clump
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.special import LN10, neg_log10_p_from_z, z_from_neg_log10_p
from bhgen_cli.parallel import ordered_map
from bhgen_cli.text import to_numpy
from bhgen_cli.variants import chromosome_key

_LEADERS_AT_A_TIME = 1024


@dataclass(frozen=True)
class Regions:
    """`leads[r]` is the variant that leads region r, in input order; `region[n]` is each one's."""

    leads: Ints
    region: Ints

    @staticmethod
    def of_leads(lead: Ints) -> Regions:
        is_lead = lead == np.arange(len(lead))
        return Regions(np.flatnonzero(is_lead), (np.cumsum(is_lead) - 1)[lead])

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.region)

    def annotation_values(self, annotations: Annotations) -> Singles:
        """A 0/1 annotation is present if any member has it. Any other is the members' mean."""
        values, sizes = np.empty((len(self.leads), len(annotations.names)), np.float32), self.sizes
        for a, binary in enumerate(annotations.binary):
            total = np.bincount(self.region, annotations.values[:, a])
            values[:, a] = total > 0 if binary else total / sizes
        return values

    def size_terms(self) -> Annotations:
        """A quadratic in log size, or as much of it as the sizes allow.

        A larger region has a smaller least p and more annotations, by chance alone.
        """
        degree = min(len(np.unique(self.sizes)) - 1, 2)
        log_size = np.log(self.sizes)[:, None] ** np.arange(1, degree + 1)
        names = ["log_region_size", "log_region_size_squared"][:degree]
        return Annotations(names, log_size.astype(np.float32), np.zeros(degree, np.bool_))

    def corrected(self, statistic: Floats) -> Floats:
        """The |z| of Šidák's 1 − (1 − p)^size, which is conservative under any LD."""
        neg_log10_p = neg_log10_p_from_z(statistic)
        p = np.clip(np.exp(-LN10 * neg_log10_p), 1e-30, 1 - 1e-16)
        factor = -np.expm1(self.sizes * np.log1p(-p)) / p
        return z_from_neg_log10_p(np.maximum(neg_log10_p - np.log10(factor), 0))


def by_blocks(strength: Floats, variant: Ints, block: Ints) -> Regions:
    """From (variant, block) pairs. A variant belongs to its first block, or stands alone."""
    n, n_blocks = len(strength), int(block.max()) + 1
    home = n_blocks + np.arange(n)
    np.minimum.at(home, variant, block)
    strongest = np.full(n_blocks + n, -np.inf)
    np.maximum.at(strongest, home, strength)
    candidates = np.flatnonzero(strength == strongest[home])
    lead = np.full(n_blocks + n, n)
    np.minimum.at(lead, home[candidates], candidates)
    return Regions.of_leads(lead[home])


@dataclass(frozen=True)
class LinkedIf:
    """Two variants are linked at this haplotype r² or more, if under `radius` bases apart."""

    r2: float
    radius: int


def by_ld(
    strength: Floats,
    panel: GenotypeBlock,
    variant: Ints,
    linked: LinkedIf,
    threads: int = 1,
    advance: Callable[[float], None] = lambda amount: None,
) -> Regions:
    """Row i of `panel` holds the genotypes of `variant[i]`. A variant not in it stands alone.

    From the smallest p up, each variant that is still free claims the free ones linked to it.
    """
    chromosome = to_numpy(chromosome_key(panel.variants.chromosome).dictionary_encode().indices)
    position = panel.variants.position
    order = np.lexsort((position, chromosome))

    def clump_chromosome(rows: Ints) -> tuple[Ints, Ints]:
        packed, counts, at = panel.calls[rows].view(np.uint64), panel.counts[rows], position[rows]
        alt = np.where(counts[:, 3] > 0, -1, counts[:, 1] + 2 * counts[:, 2])
        start = np.searchsorted(at, at - linked.radius, side="right")
        stop = np.searchsorted(at, at + linked.radius, side="left")
        leaders = np.argsort(-strength[variant[rows]], kind="stable")
        lead = np.full(len(rows), -1)
        for first in range(0, len(rows), _LEADERS_AT_A_TIME):
            some = leaders[first : first + _LEADERS_AT_A_TIME]
            clump(packed, panel.n_samples, alt, start, stop, some, linked.r2, lead)
            advance(len(some))
        return variant[rows], variant[rows[lead]]

    chromosomes = np.split(order, np.flatnonzero(np.diff(chromosome[order])) + 1)
    lead = np.arange(len(strength))
    for members, leads in ordered_map(clump_chromosome, chromosomes, threads):
        lead[members] = leads
    return Regions.of_leads(lead)
