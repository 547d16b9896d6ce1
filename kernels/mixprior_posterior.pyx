"""The posterior of one effect under a three-part prior, by the trapezoid rule.

Each component has its own even grid, laid outward from its posterior mode.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, floor, fmax, fmin, sqrt
from mixprior_curve cimport (
    COMPONENTS,
    Curve,
    Knot,
    Prior,
    centre_of,
    join_knots,
    knot_at,
    load_prior,
    origin_of,
    piece_of,
    polynomial,
)
from vector cimport exp, hot, log


cdef enum:
    RUN = 12  # nodes laid at once
    SIDE = 4096  # most nodes on each side of the mode

cdef double NEGLIGIBLE = 13


cdef struct Part:
    # The posterior within one component.
    double log_marginal
    double mean
    double sd
    double negative  # P(β < 0)


cdef struct Grid:
    # Node i is at mode + (i − SIDE + ½) spacing, for first ≤ i < last.
    int first
    int last
    double mode
    double spacing
    double density[2 * SIDE]  # times the spacing; sums to 1
    double below[2 * SIDE]


cdef Knot _summit(const Curve* likelihood, const Curve* prior) noexcept nogil:
    """The highest point of the likelihood, times the prior if there is one. A rough one will do."""
    cdef double low = -INFINITY, high = INFINITY, x = 0, step
    cdef Knot here, other
    for _ in range(60):
        here = knot_at(likelihood, x)
        here.bend = max(here.bend, 1e-12)
        if prior != NULL:
            other = knot_at(prior, x)
            here.value += other.value
            here.slope += other.slope
            here.bend += centre_of(prior).bend
        step = here.slope / here.bend
        if step * here.slope < 0.01:
            break
        if step > 0:
            low = x
        else:
            high = x
        x += min(max(step, -1 - 4 * fabs(x)), 1 + 4 * fabs(x))
        if not low < x < high:
            x = 0.5 * (low + high)
    return here


cdef inline void _evaluate(
    const Curve* curve, double first, double spacing, double* values
) noexcept nogil:
    """Each piece that the run meets is taken at every node, which vectorises, and then chosen."""
    cdef int piece = piece_of(curve, first), i
    cdef double start = first - origin_of(curve, piece), t, earlier, later
    for i in range(RUN):
        values[i] = polynomial(curve.pieces[piece], start + i * spacing)
    while piece < curve.size and first + (RUN - 1) * spacing > curve.knots[piece].at:
        start = first - curve.knots[piece].at
        piece += 1
        for i in range(RUN):
            t = start + i * spacing
            earlier, later = values[i], polynomial(curve.pieces[piece], t)
            values[i] = later if t > 0 else earlier


cdef inline double _node(const Grid* grid, int i) noexcept nogil:
    return grid.mode + (i - SIDE + 0.5) * grid.spacing


cdef inline int _lay_side(
    Grid* grid, const Curve* likelihood, const Knot* peak, const Curve* prior, int direction,
    double* best
) noexcept nogil:
    """Lays log densities until neither factor, at its best further on, could make them count."""
    cdef double fit[RUN]
    cdef double belief[RUN]
    cdef const Knot* centre = centre_of(prior)
    cdef int run, first, i, end = RUN - 1 if direction > 0 else 0
    cdef double x, bound
    for run in range(SIDE // RUN):
        first = SIDE + RUN * run if direction > 0 else SIDE - RUN * (run + 1)
        _evaluate(likelihood, _node(grid, first), grid.spacing, fit)
        _evaluate(prior, _node(grid, first), grid.spacing, belief)
        for i in range(RUN):
            grid.density[first + i] = fit[i] + belief[i]
        best[0] = max(best[0], grid.density[first + end], grid.density[first + RUN // 2])
        x = _node(grid, first + end)
        bound = fit[end] if direction * (x - peak.at) > 0 else max(peak.value, fit[end])
        bound += belief[end] if direction * (x - centre.at) > 0 else centre.value
        if not bound > best[0] - NEGLIGIBLE:
            break
    return first + RUN if direction > 0 else first


cdef hot _integrate(
    Grid* grid, const Curve* likelihood, const Knot* peak, const Curve* prior, Part* part
) noexcept nogil:
    cdef Knot mode = _summit(likelihood, prior)
    cdef double best = mode.value, total = 0, first = 0, second = 0, steps
    cdef int i
    # A logistic likelihood can turn within half a unit however flat it is at the mode.
    grid.mode, grid.spacing = mode.at, min(0.6 / sqrt(mode.bend), 0.25)
    grid.last = _lay_side(grid, likelihood, peak, prior, 1, &best)
    grid.first = _lay_side(grid, likelihood, peak, prior, -1, &best)
    for i in range(grid.first, grid.last):
        grid.density[i] = exp(max(grid.density[i] - best, -700.0))
        steps = i - SIDE + 0.5
        total += grid.density[i]
        first += grid.density[i] * steps
        second += grid.density[i] * steps * steps
    part.log_marginal = best + log(total * grid.spacing)
    total = 1 / total
    for i in range(grid.first, grid.last):
        grid.density[i] *= total
    part.mean = grid.mode + first * total * grid.spacing
    part.sd = sqrt((second - first * first * total) * total) * grid.spacing
    _accumulate(grid)
    part.negative = _below(grid, 0, &total)


cdef class _Quadrature:
    cdef Prior prior
    cdef Grid grids[COMPONENTS]
    cdef double share[COMPONENTS]

    cdef void integrate(self, const Knot* knots, int size, Part* parts) noexcept nogil:
        cdef Curve likelihood
        cdef int k
        join_knots(&likelihood, knots, size)
        cdef Knot peak = _summit(&likelihood, NULL)
        for k in range(COMPONENTS):
            parts[k] = Part(0, 0, 0, 0)
            if self.prior.component[k].size:
                _integrate(&self.grids[k], &likelihood, &peak, &self.prior.component[k], parts + k)

    cdef void weigh(self, const Part* parts, const double* weights) noexcept nogil:
        cdef double best = -INFINITY, total = 0
        cdef int k
        for k in range(COMPONENTS):
            if weights[k] > 0:
                best = max(best, parts[k].log_marginal)
        for k in range(COMPONENTS):
            self.share[k] = weights[k] * exp(min(parts[k].log_marginal - best, 0.0))
            total += self.share[k]
        for k in range(COMPONENTS):
            self.share[k] /= total

    cdef double below(self, double x, double* density) noexcept nogil:
        """P(β < x) and the density at x, leaving out a point mass."""
        cdef double total = 0, part
        cdef int k
        density[0] = 0
        for k in range(COMPONENTS):
            if self.prior.component[k].size:
                total += self.share[k] * _below(&self.grids[k], x, &part)
                density[0] += self.share[k] * part
        return total

    cdef double quantile(self, double target, double low, double high) noexcept nogil:
        """Where `below` reaches `target`, by Newton's method kept inside a bracket."""
        cdef double x = 0.5 * (low + high), density, excess
        for _ in range(100):
            excess = self.below(x, &density) - target
            if excess > 0:
                high = x
            else:
                low = x
            if fabs(excess) < 1e-5:
                return x - excess / density if low < x - excess / density < high else x
            x -= excess / density
            if not low < x < high:
                x = 0.5 * (low + high)
        return x

    cdef void summarise(
        self, const Knot* knots, int size, const Part* parts, double* out
    ) noexcept nogil:
        cdef double mean = 0, variance = 0, negative = 0, positive = 0, away
        cdef int k
        for k in range(COMPONENTS):
            out[k], out[7 + k] = self.share[k], 0
            mean += self.share[k] * parts[k].mean
            if self.prior.component[k].size:
                negative += self.share[k] * parts[k].negative
                positive += self.share[k] * (1 - parts[k].negative)
        for k in range(COMPONENTS):
            away = parts[k].mean - mean
            variance += self.share[k] * (parts[k].sd * parts[k].sd + away * away)
        out[3], out[4], out[5], out[6] = negative, positive, mean, sqrt(variance)
        # For most variants a point mass at 0 holds all three quantiles.
        if negative > 0.025 or positive > 0.025:
            self.quantiles(knots, size, negative, max(1 - negative - positive, 0.0), out + 7)

    cdef void quantiles(
        self, const Knot* knots, int size, double negative, double atom, double* out
    ) noexcept nogil:
        cdef Part parts[COMPONENTS]
        cdef double low = INFINITY, high = -INFINITY, level
        cdef const Grid* grid
        cdef int k
        self.integrate(knots, size, parts)
        for k in range(COMPONENTS):
            grid = &self.grids[k]
            if self.prior.component[k].size and self.share[k] > 1e-6:
                low, high = fmin(low, _node(grid, grid.first)), fmax(high, _node(grid, grid.last))
        for k in range(3):
            level = 0.025 + 0.475 * k
            if negative > level:
                out[k] = self.quantile(level, low, fmin(high, 0))
            elif negative + atom < level:
                out[k] = self.quantile(level - atom, fmax(low, 0), high)


cdef inline void _accumulate(Grid* grid) noexcept nogil:
    """The distribution function at each node, with two end corrections of Euler and Maclaurin."""
    cdef const double* d = grid.density
    cdef double total = 0
    cdef int i
    for i in range(grid.first, grid.last):
        grid.below[i] = total + 0.5 * d[i]
        total += d[i]
    for i in range(grid.first + 2, grid.last - 2):
        grid.below[i] += (11 * (d[i + 2] - d[i - 2]) - 82 * (d[i + 1] - d[i - 1])) * (1.0 / 1440)


cdef inline double _below(const Grid* grid, double x, double* density) noexcept nogil:
    cdef double place = (x - grid.mode) / grid.spacing + SIDE - 0.5
    density[0] = 0
    if not place > grid.first:
        return 0
    if place >= grid.last - 1:
        return 1
    cdef int i = <int>floor(place)
    cdef double t = place - i, rise = grid.below[i + 1] - grid.below[i], left = grid.density[i]
    cdef double square = 3 * rise - 2 * left - grid.density[i + 1]
    cdef double cube = left + grid.density[i + 1] - 2 * rise
    density[0] = (left + t * (2 * square + 3 * t * cube)) / grid.spacing
    return min(max(grid.below[i] + t * (left + t * (square + t * cube)), 0.0), 1.0)


def integrate(
    const double[:, ::1] knots, const long long[::1] starts, const double[:, ::1] prior_knots,
    const long long[::1] prior_starts
):
    """[variant, component, 4]: log marginal likelihood, and posterior mean, sd and P(β < 0)."""
    cdef _Quadrature quadrature = _Quadrature()
    result = np.empty((starts.shape[0] - 1, COMPONENTS, 4))
    cdef double[:, :, ::1] out = result
    cdef Py_ssize_t v
    with nogil:
        load_prior(&quadrature.prior, prior_knots, prior_starts)
        for v in range(out.shape[0]):
            quadrature.integrate(
                <const Knot*>&knots[starts[v], 0], starts[v + 1] - starts[v], <Part*>&out[v, 0, 0]
            )
    return result


def summarise(
    const double[:, ::1] knots, const long long[::1] starts, const double[:, ::1] prior_knots,
    const long long[::1] prior_starts, const double[:, :, ::1] parts, const double[:, ::1] weights
):
    """[variant, 10]: three shares, P(β < 0), P(β > 0), mean, sd, and 2.5%, 50% and 97.5%."""
    cdef _Quadrature quadrature = _Quadrature()
    result = np.empty((weights.shape[0], 10))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t v
    with nogil:
        load_prior(&quadrature.prior, prior_knots, prior_starts)
        for v in range(out.shape[0]):
            quadrature.weigh(<const Part*>&parts[v, 0, 0], &weights[v, 0])
            quadrature.summarise(
                <const Knot*>&knots[starts[v], 0], starts[v + 1] - starts[v],
                <const Part*>&parts[v, 0, 0], &out[v, 0]
            )
    return result
