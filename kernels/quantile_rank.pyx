"""The hierarchical quantile model with V integrated out, and a sampler of its coefficients.

With knots m_k = x·β_k, the joint density of T and V is exp(h(V)) / √(2π), where

    h(V) = −(V − T)² / 2 + g(V),    g(V) = −Σ_k τ_k (V − m_k) − Σ_k max(m_k − V, 0).

On segment i, above i of the K knots, g has the slope a_i = K − i − Σ τ, so the posterior of V is
a piece of N(T + a_i, 1). Variants go through in tiles, one to a vector lane, without branches.
"""

from libc.math cimport M_PI, ceil, copysign, cos, fabs, sin
from libc.string cimport memcpy, memset
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport random_standard_normal, random_standard_uniform

import numpy as np

from draws cimport accept, bit_generator
from normal cimport log_normal_density, mills
from vector cimport exp, hot, log

cdef enum:
    LANES = 128
    MOST = 20  # quantiles
    PAIRS = 210  # MOST (MOST + 1) / 2

MAX_QUANTILES = MOST


cdef struct Rows:
    const float* design  # [p, n]
    const double* statistic
    const double* weight
    const double* taus
    Py_ssize_t n, p, K


cdef struct Tile:
    Py_ssize_t K, size
    double tau_sum
    double statistic[LANES]
    double knot[MOST][LANES]
    double offset[LANES]  # Σ τ_k m_k
    double mode[LANES]
    double peak[LANES]  # the maximum of h; `height` and `mass` are relative to its exponential
    double total[LANES]
    double log_marginal[LANES]
    # These follow the knots in ascending order.
    double edge[MOST][LANES]
    double log_height[MOST][LANES]
    double height[MOST][LANES]
    double mass[MOST + 1][LANES]
    double cdf[MOST][LANES]


cdef inline double floored_exp(double x) noexcept nogil:
    """Underflow would send the vector exponential down its slow path."""
    return exp(max(x, -200.0))


cdef inline double area_to_mean(double height, double distance) noexcept nogil:
    """Signed area of a unit normal piece from a knot to its mean, were its top at height 1.

    Where the mean lies outside a segment, the constants of the segment's two ends cancel. Where
    it lies inside, it is the mode and its height is 1.
    """
    return copysign(1.0, distance) * (height * mills(fabs(distance)) - 1.2533141373155003)


cdef inline double slope(const Tile* t, Py_ssize_t segment) noexcept nogil:
    return t.K - segment - t.tau_sum


cdef hot load(Tile* t, const Rows* rows, const double* beta, Py_ssize_t first) noexcept nogil:
    """Fills in `t.size` rows from `first` on: the statistic, the knots, and the knots sorted."""
    cdef Py_ssize_t j, k, a, n = t.size, K = rows.K
    cdef const float* x
    cdef double low, high, value
    t.K, t.tau_sum = K, 0
    memcpy(t.statistic, rows.statistic + first, n * sizeof(double))
    memset(t.offset, 0, sizeof(t.offset))
    for k in range(K):
        memset(t.knot[k], 0, n * sizeof(double))
        for a in range(rows.p):
            x, value = rows.design + a * rows.n + first, beta[k * rows.p + a]
            for j in range(n):
                t.knot[k][j] += value * x[j]
        value = rows.taus[k]
        t.tau_sum += value
        for j in range(n):
            t.offset[j] += value * t.knot[k][j]
            t.edge[k][j] = t.knot[k][j]
        for a in range(k, 0, -1):
            for j in range(n):
                low = min(t.edge[a - 1][j], t.edge[a][j])
                high = max(t.edge[a - 1][j], t.edge[a][j])
                t.edge[a - 1][j], t.edge[a][j] = low, high


cdef hot log_joint(const Tile* t, const double* v, double* h) noexcept nogil:
    cdef Py_ssize_t j, k, n = t.size
    cdef double tau_sum = t.tau_sum
    for j in range(n):
        h[j] = t.offset[j] - tau_sum * v[j] - 0.5 * (v[j] - t.statistic[j]) ** 2
    for k in range(t.K):
        for j in range(n):
            h[j] -= max(t.edge[k][j] - v[j], 0.0)


cdef hot integrate(Tile* t) noexcept nogil:
    """The mass of each segment, the marginal of T, and the posterior CDF at each edge."""
    cdef Py_ssize_t j, i, n = t.size, K = t.K
    cdef double a = slope(t, K), distance
    for j in range(n):
        t.mode[j] = t.statistic[j] + a
    for i in range(K):
        a = slope(t, i)
        for j in range(n):
            t.mode[j] = max(t.mode[j], min(t.statistic[j] + a, t.edge[i][j]))
    log_joint(t, t.mode, t.peak)
    for j in range(n):
        t.mass[0][j] = 1.2533141373155003
        t.total[j] = 0
    for i in range(K):
        a = slope(t, i)
        log_joint(t, t.edge[i], t.log_height[i])
        for j in range(n):
            t.height[i][j] = floored_exp(t.log_height[i][j] - t.peak[j])
        for j in range(n):
            distance = t.statistic[j] + a - t.edge[i][j]
            t.mass[i][j] += area_to_mean(t.height[i][j], distance)
            t.mass[i + 1][j] = area_to_mean(t.height[i][j], 1.0 - distance)
        for j in range(n):
            t.total[j] += t.mass[i][j]
            t.cdf[i][j] = t.total[j]
    for j in range(n):
        t.mass[K][j] += 1.2533141373155003
        t.total[j] += t.mass[K][j]
    for j in range(n):
        t.log_marginal[j] = t.peak[j] + log(t.total[j]) + log_normal_density(0)
    for i in range(K):
        for j in range(n):
            t.cdf[i][j] /= t.total[j]


cdef hot at_knot(
    const Tile* t, Py_ssize_t k, const double* at_edges, double* result
) noexcept nogil:
    """Undoes the sort. Knots that are equal have equal values, so either will do."""
    cdef Py_ssize_t i, j, n = t.size
    cdef double candidate, previous
    memcpy(result, at_edges, n * sizeof(double))
    for i in range(1, t.K):
        for j in range(n):
            candidate, previous = at_edges[i * LANES + j], result[j]
            result[j] = candidate if t.edge[i][j] == t.knot[k][j] else previous


cdef hot add_gradient(
    const Tile* t, const Rows* rows, Py_ssize_t first, double* value, double* gradient
) noexcept nogil:
    """The derivative of the log marginal in knot k is τ_k − P(V < m_k | T)."""
    cdef Py_ssize_t j, k, a, n = t.size
    cdef const double* weight = rows.weight + first
    cdef const float* x
    cdef double score[LANES]
    cdef double total = 0, tau
    for j in range(n):
        total += weight[j] * t.log_marginal[j]
    value[0] += total
    for k in range(t.K):
        at_knot(t, k, t.cdf[0], score)
        tau = rows.taus[k]
        for j in range(n):
            score[j] = weight[j] * (tau - score[j])
        for a in range(rows.p):
            x, total = rows.design + a * rows.n + first, 0
            for j in range(n):
                total += score[j] * x[j]
            gradient[k * rows.p + a] += total


cdef hot add_information(
    const Tile* t, const Rows* rows, Py_ssize_t first, double* information
) noexcept nogil:
    """Adds to `information[a, b, k, m]`, for b ≤ a and m ≤ k.

    Minus the second derivative in knots k and m is the posterior density at the knot, if k = m,
    less the posterior covariance of 1[V < m_k] and 1[V < m_m].
    """
    cdef Py_ssize_t j, k, m, a, b, pair = 0, n = t.size, K = t.K, p = rows.p
    cdef const double* weight = rows.weight + first
    cdef const float* x = rows.design + first
    cdef double cdf[MOST][LANES]
    cdef double curvature[PAIRS][LANES]
    cdef double height[LANES]
    cdef double product[LANES]
    cdef double total
    for k in range(K):
        at_knot(t, k, t.cdf[0], cdf[k])
        at_knot(t, k, t.height[0], height)
        for m in range(k + 1):
            for j in range(n):
                curvature[pair][j] = cdf[k][j] * cdf[m][j] - min(cdf[k][j], cdf[m][j])
            pair += 1
        for j in range(n):
            curvature[pair - 1][j] += height[j] / t.total[j]
    for a in range(p):
        for b in range(a + 1):
            for j in range(n):
                product[j] = weight[j] * x[a * rows.n + j] * x[b * rows.n + j]
            pair = 0
            for k in range(K):
                for m in range(k + 1):
                    total = 0
                    for j in range(n):
                        total += product[j] * curvature[pair][j]
                    information[((a * p + b) * K + k) * K + m] += total
                    pair += 1


cdef hot posterior_moments(const Tile* t, double* mean, double* variance) noexcept nogil:
    """By Stein's identities, E V = T + E g′(V) and Var V = 1 + Var g′(V) + E g″(V)."""
    cdef Py_ssize_t i, j, n = t.size
    cdef double above[LANES]  # the expected number of knots above V
    cdef double pairs, tau_sum = t.tau_sum
    for j in range(n):
        above[j], variance[j] = 0, 1
    for i in range(t.K):
        pairs = 2 * (t.K - i) - 1
        for j in range(n):
            above[j] += t.cdf[i][j]
            variance[j] += pairs * t.cdf[i][j] - t.height[i][j] / t.total[j]
    for j in range(n):
        mean[j] = t.statistic[j] - tau_sum + above[j]
        variance[j] -= above[j] * above[j]


cdef hot log_mass_above_zero(Tile* t, double* result) noexcept nogil:
    """log ∫ marginal(T) dT over T ≥ 0, which is log ∫ Φ(V) exp(g(V)) dV. Overwrites the tile.

    By parts, a segment gives ([Φ e^g] − ∫ φ e^g) / slope, and the integral is its mass at T = 0.
    A flat segment gives [(V Φ + φ) e^g].
    """
    cdef Py_ssize_t i, j, side, n = t.size
    cdef double scale[LANES]
    cdef double unit[LANES]
    cdef double edge, g, density, cumulative, a, of_cumulative, of_flat
    memset(t.statistic, 0, sizeof(t.statistic))
    integrate(t)
    memcpy(scale, t.peak, sizeof(scale))
    for i in range(t.K):
        for j in range(n):
            scale[j] = max(scale[j], t.log_height[i][j] + 0.5 * max(t.edge[i][j], 0.0) ** 2)
    for j in range(n):
        unit[j] = floored_exp(t.peak[j] - scale[j] + log_normal_density(0))
        result[j] = 0
    for i in range(t.K + 1):
        a = slope(t, i)
        if fabs(a) > 1e-6:
            for j in range(n):
                result[j] -= unit[j] * t.mass[i][j] / a
    for i in range(t.K):
        of_cumulative = of_flat = 0
        for side in range(2):
            a = slope(t, i + side)
            if fabs(a) > 1e-6:
                of_cumulative += (1 - 2 * side) / a
            else:
                of_flat = 1 - 2 * side
        for j in range(n):
            edge = t.edge[i][j]
            density = unit[j] * t.height[i][j]
            g = t.log_height[i][j] + 0.5 * max(edge, 0.0) ** 2
            cumulative = (0.5 + copysign(0.5, edge)) * floored_exp(g - scale[j])
            cumulative -= copysign(density * mills(fabs(edge)), edge)
            result[j] += of_cumulative * cumulative + of_flat * (edge * cumulative + density)
    for j in range(n):
        result[j] = scale[j] + log(result[j])


cdef double log_likelihood(
    const Rows* rows,
    const double* beta,
    Py_ssize_t start,
    Py_ssize_t stop,
    double* gradient,
    double* information,
) noexcept nogil:
    cdef Tile t
    cdef double value = 0
    while start < stop:
        t.size = min(stop - start, <Py_ssize_t>LANES)
        load(&t, rows, beta, start)
        integrate(&t)
        add_gradient(&t, rows, start, &value, gradient)
        if information != NULL:
            add_information(&t, rows, start, information)
        start += LANES
    return value


cdef class Likelihood:
    """Weighted rows, `design[p, n]`. Coefficients are `beta[K · p]`, quantile by quantile."""

    cdef Rows rows
    cdef object arrays

    def __init__(
        self,
        const float[:, ::1] design,
        const double[::1] statistic,
        const double[::1] weight,
        const double[::1] taus,
    ):
        if not 0 < taus.shape[0] <= MOST:
            raise ValueError(f"between 1 and {MOST} quantiles are needed")
        self.arrays = design, statistic, weight, taus
        self.rows = Rows(
            &design[0, 0], &statistic[0], &weight[0], &taus[0],
            design.shape[1], design.shape[0], taus.shape[0],
        )

    def derivatives(self, const double[::1] beta, Py_ssize_t start, Py_ssize_t stop):
        """The log likelihood of some rows, its gradient, and minus its Hessian."""
        cdef Py_ssize_t K = self.rows.K, p = self.rows.p
        gradient, lower = np.zeros(K * p), np.zeros((p, p, K, K))
        cdef double[::1] first = gradient, second = lower.reshape(-1)
        cdef double value
        with nogil:
            value = log_likelihood(&self.rows, &beta[0], start, stop, &first[0], &second[0])
        half = np.tril(lower, -1).swapaxes(2, 3) + lower
        half = half.transpose(2, 3, 0, 1)
        full = np.tril(half, -1).swapaxes(2, 3) + half
        return value, gradient, full.swapaxes(1, 2).reshape(K * p, K * p)

    def posterior(self, const double[::1] beta, Py_ssize_t start, Py_ssize_t stop, bint normalise):
        """`[3, rows]`: the mean and variance of V, and the log marginal density of T.

        With `normalise` the density integrates to one over T ≥ 0.
        """
        result = np.empty((3, stop - start))
        cdef double[:, ::1] out = result
        cdef double log_mass[LANES]
        cdef Py_ssize_t j, done = 0
        cdef Tile t
        with nogil:
            while done < stop - start:
                t.size = min(stop - start - done, <Py_ssize_t>LANES)
                load(&t, &self.rows, &beta[0], start + done)
                integrate(&t)
                posterior_moments(&t, &out[0, done], &out[1, done])
                memcpy(&out[2, done], t.log_marginal, t.size * sizeof(double))
                if normalise:
                    log_mass_above_zero(&t, log_mass)
                    for j in range(t.size):
                        out[2, done + j] -= log_mass[j]
                done += LANES
        return result


cdef class Hamiltonian:
    """Hamiltonian Monte Carlo in u, where β = centre + root · u.

    The log posterior is −|u|² / 2 plus a remainder, and a point is `[u, its gradient, remainder]`.
    If the posterior is nearly normal, the normal part is followed exactly, as a rotation, and one
    gradient buys an almost independent draw. If its tails `reach` further, leapfrog paths are
    drawn up to that much longer.
    """

    cdef Likelihood likelihood
    cdef const double[::1] centre
    cdef const double[:, ::1] root
    cdef double precision, reach
    cdef double[::1] beta, gradient, momentum, proposal

    def __init__(self, likelihood, centre, root, precision, reach):
        self.likelihood, self.centre, self.root = likelihood, centre, root
        self.precision, self.reach = precision, reach
        self.beta, self.gradient, self.momentum = np.empty((3, len(centre)))
        self.proposal = np.empty(2 * len(centre) + 1)

    def point_at(self, u):
        point = np.concatenate([u, np.zeros(len(u) + 1)])
        cdef double[::1] view = point
        self.evaluate(&view[0])
        return point

    cdef void evaluate(self, double* point) noexcept nogil:
        cdef Py_ssize_t a, b, d = self.centre.shape[0]
        cdef const Rows* rows = &self.likelihood.rows
        for a in range(d):
            self.beta[a] = self.centre[a]
            for b in range(d):
                self.beta[a] += self.root[a, b] * point[b]
            self.gradient[a] = -self.precision * self.beta[a]
            point[d + a] = point[a]
        point[2 * d] = log_likelihood(rows, &self.beta[0], 0, rows.n, &self.gradient[0], NULL)
        for a in range(d):
            point[2 * d] += 0.5 * (point[a] ** 2 - self.precision * self.beta[a] ** 2)
            for b in range(d):
                point[d + b] += self.root[a, b] * self.gradient[a]

    cdef bint transition(self, double* point, double longest, bitgen_t* rng) noexcept nogil:
        """Moves for about a quarter of a period, in steps no longer than `longest`."""
        cdef Py_ssize_t a, _, d = self.centre.shape[0]
        cdef double* new = &self.proposal[0]
        cdef bint leapfrog = self.reach > 2
        cdef double time = M_PI * (0.4 + 0.3 * random_standard_uniform(rng)), u, v, gain = 0
        if leapfrog:
            time *= max(1.0, 0.7 * self.reach * random_standard_uniform(rng))
            longest *= 0.5 + random_standard_uniform(rng)
        cdef Py_ssize_t steps = <Py_ssize_t>ceil(time / longest)
        cdef double step = time / steps
        # One step's linear map of (u, momentum) under the normal part alone.
        cdef double keep = 1 - step * step / 2 if leapfrog else cos(step)
        cdef double push = step if leapfrog else sin(step)
        cdef double pull = (1 - keep * keep) / push
        memcpy(new, point, (2 * d + 1) * sizeof(double))
        for a in range(d):
            self.momentum[a] = random_standard_normal(rng)
            gain += 0.5 * (new[a] ** 2 + self.momentum[a] ** 2)
        for _ in range(steps):
            for a in range(d):
                u, v = new[a], self.momentum[a] + 0.5 * step * new[d + a]
                new[a], self.momentum[a] = keep * u + push * v, keep * v - pull * u
            self.evaluate(new)
            for a in range(d):
                self.momentum[a] += 0.5 * step * new[d + a]
        for a in range(d):
            gain -= 0.5 * (new[a] ** 2 + self.momentum[a] ** 2)
        if not accept(rng, gain + new[2 * d] - point[2 * d]):
            return False
        memcpy(point, new, (2 * d + 1) * sizeof(double))
        return True

    def run(self, double[::1] point, double longest, Py_ssize_t sweeps, rng):
        """Moves `point` in place. Returns `u[sweeps, d]` and the share of moves accepted."""
        draws = np.empty((sweeps, self.centre.shape[0]))
        cdef double[:, ::1] out = draws
        cdef bitgen_t* bits = bit_generator(rng)
        cdef Py_ssize_t sweep
        cdef double accepted = 0
        with nogil:
            for sweep in range(sweeps):
                accepted += self.transition(&point[0], longest, bits)
                memcpy(&out[sweep, 0], &point[0], out.shape[1] * sizeof(double))
        return draws, accepted / sweeps
