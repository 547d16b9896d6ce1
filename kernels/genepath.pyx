"""The sampler of `genepath`. The model is stated in `bhgen_cli.models.genepath`.

Each included file adds one layer: the likelihood, the state that proposals change, the moves
within and between genes, and the moves of the pathway level and the covariates.
"""

import numpy as np

from draws cimport accept, bit_generator, normal_above
from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_PI, cos, fabs, log1p, sin, sqrt
from libc.stdint cimport int8_t, int16_t, int64_t, uint32_t
from libc.string cimport memcpy
from logistic cimport expit, log_add, softplus
from normal cimport log_normal_cdf, log_normal_density
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport random_standard_normal, random_standard_uniform
from vector cimport exp, hot, log, logf, wide

include "genepath_likelihood.pxi"
include "genepath_state.pxi"
include "genepath_snps.pxi"
include "genepath_genes.pxi"
include "genepath_levels.pxi"

# A slot that is included less often than this is skipped in some sweeps.
cdef double ALWAYS_VISITED = 0.12
cdef int RESTLESS_PERIOD = 4
cdef int MOST_REVISITS = 8
# While fading, the costly updates of slots and of the pathway level run only on some steps.
cdef double EXACT_SHARE = 0.125
cdef int CARRY_PERIOD = 4
# The pathway level costs the square of the genes, and feels a small share of them little.
cdef int GENES_FOR_EACH_FADED = 40


cdef class Sampler(LevelMoves):
    """One chain. It changes the arrays of `state` in place and keeps nothing else between calls."""

    cdef void _update_gene(self, Py_ssize_t g) noexcept nogil:
        self.update_linked(g)
        self.update_slot_exactly(self.likely_slot(g), FULL_RESCALING)

    cdef void _light_sweep(self) noexcept nogil:
        cdef Py_ssize_t g, s
        self.rebuild()
        for s in range(self.n_slots):
            if self.uniform() * ALWAYS_VISITED < self.usual_sign[s, 0] + self.usual_sign[s, 1]:
                self.update_slot_quickly(s)
        self.update_covariates()
        for g in range(self.n_genes):
            self.jump(g)
            self.update_beta(g)
        self.update_hierarchy(True)

    cdef void _revisit(self, const int64_t[::1] slots) noexcept nogil:
        """A few doubtful slots among many settled ones would otherwise set the length of a run."""
        cdef Py_ssize_t _visit, s
        for _visit in range(min(self.n_genes // 2, MOST_REVISITS * slots.shape[0])):
            s = slots[<Py_ssize_t>(self.uniform() * slots.shape[0])]
            if self.uniform() < 0.5:
                self.try_alone(s)
            else:
                self.update_slot_quickly(s)
                self.update_beta(self.gene[s])

    def run(self, Py_ssize_t sweeps, bint warming):
        """Sweeps. Returns the draws, each gene's number of associated slots, and the tallies."""
        cdef Py_ssize_t sweep, g, s
        draws = np.empty((sweeps, self.n_terms + 2 + self.n_covariates))
        included = np.empty((sweeps, self.n_genes), np.int64)
        slots, genes = np.zeros((self.n_slots, 7)), np.zeros((self.n_genes, 6))
        cdef double[:, ::1] draws_out = draws, slots_out = slots, genes_out = genes
        cdef int64_t[:, ::1] included_out = included
        cdef int64_t[::1] restless = np.flatnonzero(np.asarray(self.period) <= RESTLESS_PERIOD)
        self.warming = warming
        with nogil:
            self.slot_tally = <SlotTally*>&slots_out[0, 0]
            self.gene_tally = <GeneTally*>&genes_out[0, 0]
            for sweep in range(sweeps):
                self._light_sweep()
                for g in range(self.n_genes):
                    for s in range(self.start[g], self.start[g + 1]):
                        if sweep % self.period[s] == 0:
                            self.update_slot_exactly(s, USUAL_RESCALING)
                    self._update_gene(g)
                self._revisit(restless)
                for g in range(self.n_genes):
                    included_out[sweep, g] = self.n_included(g) if self.is_on(self.beta[g]) else 0
                self.write_parameters(&draws_out[sweep, 0])
            self.slot_tally, self.gene_tally = NULL, NULL
        return draws, included, slots, genes

    def weigh_nulls(self, Py_ssize_t sweeps, const int64_t[::1] genes, const int64_t[::1] start):
        """[sweeps, sets]: `log_chance_null` of each set `genes[start[k]:start[k + 1]]`."""
        cdef Py_ssize_t sweep, k
        cdef double[:, ::1] result = np.empty((sweeps, start.shape[0] - 1))
        cdef int8_t[::1] signs = np.empty(self.n_slots, np.int8)
        cdef double[::1] betas = np.empty(self.n_genes)
        with nogil:
            for sweep in range(sweeps):
                self._light_sweep()
                for k in range(self.n_genes):
                    self.update_linked(k)
                memcpy(&signs[0], &self.sign[0], self.n_slots)
                memcpy(&betas[0], &self.beta[0], self.n_genes * sizeof(double))
                for k in range(result.shape[1]):
                    result[sweep, k] = self.log_chance_null(
                        &genes[start[k]], start[k + 1] - start[k], &signs[0], &betas[0]
                    )
        return np.asarray(result)

    def fade(
        self,
        const int64_t[::1] slots,
        const int64_t[::1] nearby,
        const double[:, ::1] path,
        const double[::1] typical,
    ):
        """Follows `path`, and returns the sum of the changes in log density that its steps make.

        The chain is at row 0 already. A row is (shrink, following, tilt, whole, rarity). For each
        of `slots` it mixes β with its gene's `typical` β, shrinks the effect, and divides the
        chance of inclusion by e^rarity. Then the genes `nearby` move, and all others if `whole`.
        """
        cdef Py_ssize_t step, k
        cdef Py_ssize_t period = max(1, self.n_genes // (GENES_FOR_EACH_FADED * nearby.shape[0]))
        cdef double work = 0
        with nogil:
            self._constrain(slots, &path[0, 0], typical)
            self.rebuild()
            for step in range(1, path.shape[0]):
                work -= self.log_likelihood + self._log_prior_of_path(slots)
                self._constrain(slots, &path[step, 0], typical)
                for k in range(nearby.shape[0]):
                    self.stage(nearby[k])
                self.commit(self.staged_log_likelihood())
                work += self.log_likelihood + self._log_prior_of_path(slots)
                if path[step, 3]:
                    self._light_sweep()
                elif step % period == 0 and (path[step, 1] > 0 or path[step, 2] > 0):
                    # β is being freed or its prior tilted, and the level above must keep up.
                    self.update_hierarchy(step % (CARRY_PERIOD * period) == 0)
                for k in range(nearby.shape[0]):
                    self._update_nearby(nearby[k])
        return work

    cdef void _update_nearby(self, Py_ssize_t g) noexcept nogil:
        cdef Py_ssize_t s
        for s in range(self.start[g], self.start[g + 1]):
            self.update_slot_quickly(s)
        for s in range(self.start[g], self.start[g + 1]):
            if self.uniform() < EXACT_SHARE / self.period[s]:
                self.update_slot_exactly(s, USUAL_RESCALING)
        self.update_beta(g)
        self._update_gene(g)
        self.update_beta(g)

    cdef void _constrain(
        self, const int64_t[::1] slots, const double* row, const double[::1] typical
    ) noexcept nogil:
        cdef Py_ssize_t k, g, s, last = -1
        cdef double included = 0, left_out = 0, tilt = 0
        for k in range(slots.shape[0]):
            s = slots[k]
            g = self.gene[s]
            if g != last:
                included = log(self.inclusion[s] / 2) - row[4]
                left_out, tilt = log1p(-2 * exp(included)), row[2] * log1p(-self.inclusion[s])
                self.tilt[g], last = 0, g
            self.shrink[s], self.following[s] = row[0], row[1]
            self.anchor[s] = (1 - row[1]) * typical[g]
            self.log_included[s], self.log_left_out[s] = included, left_out
            self.tilt[g] += tilt

    cdef double _log_prior_of_path(self, const int64_t[::1] slots) noexcept nogil:
        """The terms of the log prior that fading changes."""
        cdef Py_ssize_t g, k
        cdef double total = 0
        for g in range(self.n_genes):
            total += self.tilt[g] * self.is_on(self.beta[g])
        for k in range(slots.shape[0]):
            total += self.log_prior_sign(slots[k], self.sign[slots[k]])
        return total
