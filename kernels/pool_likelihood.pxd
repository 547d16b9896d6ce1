# The likelihood of one site's pooled reads, with each pool's allele count summed out.
#
# For a pool of M chromosomes with V minor reads among X, at error rate ε and log odds η,
#     l(η) = log Σ_z C(M, z) R(V | X, z, ε) e^(zη) − M log(1 + e^η),
# leaving out C(X, V). The sum runs over the rungs of a ladder (models/pool/ladders.py). Terms are
# computed on demand, outwards until they vanish. Pools that share a row of the design form a
# group, whose summed l(η) is kept as a quintic spline with knots that are also made on demand.

cimport numpy as cnp
from libc.math cimport pow
from logistic cimport expit, softplus
from vector cimport exp, hot, log

cdef enum:
    RUNG_BLOCK = 8  # ladders are padded to a multiple of this
    ODDS_LIMIT = 24  # l(η) is continued as a straight line past ±this
    MAX_KNOTS = 16 * ODDS_LIMIT + 3


cdef struct Curve:
    double value
    double slope
    double bend


cdef struct Knot:
    long made_at  # the Site.version at which `curve` was computed
    long joined_at  # the same for `polynomial`, which reaches to the next knot
    Curve curve
    double polynomial[6]


cdef struct Pool:
    double chromosomes
    double depth
    double minor
    const double* copies
    const double* log_weights
    double* terms  # log weight + log R, valid on [low, high)
    Py_ssize_t rungs
    Py_ssize_t low
    Py_ssize_t high


cdef struct Site:
    Py_ssize_t n_pools
    Py_ssize_t n_groups
    Py_ssize_t n_terms  # columns of the design: covariates, intercept, status
    Py_ssize_t n_levels
    const double* rows  # [n_groups, n_terms]
    const cnp.int64_t* group_start  # pools are held in group order
    const cnp.int64_t* column  # where each pool is in the caller's arrays
    const cnp.int64_t* ladder_bounds  # [n_pools, n_levels, 2]
    const double* resolutions  # [n_levels]
    const double* copies
    const double* log_weights
    double dispersion
    Pool* pools
    Knot* knots  # [n_groups, MAX_KNOTS]
    bint flipped  # REF has fewer reads, and is the allele that is counted
    double read_rate
    double spacing
    double error
    long version


cdef inline void* allocate(list owner, Py_ssize_t n_bytes) except NULL:
    """Zeroed memory that lives as long as `owner`."""
    owner.append(bytearray(max(n_bytes, 1)))
    return <char*>owner[len(owner) - 1]


cdef inline int open_site(Site* site, object layout, double dispersion, list owner) except -1:
    """Point `site` at a models.pool.ladders.Layout."""
    cdef const double[:, ::1] rows = layout.rows
    cdef const cnp.int64_t[::1] group_start = layout.group_start, column = layout.column
    cdef const cnp.int64_t[:, :, ::1] bounds = layout.ladder_bounds
    cdef const double[::1] resolutions = layout.resolutions, chromosomes = layout.chromosomes
    cdef const double[::1] copies = layout.copies, log_weights = layout.log_weights
    cdef Py_ssize_t p, level, rungs
    owner.append(layout)
    site.n_pools, site.n_levels = bounds.shape[0], bounds.shape[1]
    site.n_groups, site.n_terms = rows.shape[0], rows.shape[1]
    site.rows, site.group_start, site.column = &rows[0, 0], &group_start[0], &column[0]
    site.ladder_bounds, site.resolutions = &bounds[0, 0, 0], &resolutions[0]
    site.copies, site.log_weights = &copies[0], &log_weights[0]
    site.dispersion, site.version = dispersion, 0
    site.pools = <Pool*>allocate(owner, site.n_pools * sizeof(Pool))
    site.knots = <Knot*>allocate(owner, site.n_groups * MAX_KNOTS * sizeof(Knot))
    for p in range(site.n_pools):
        site.pools[p].chromosomes = chromosomes[p]
        rungs = 0
        for level in range(site.n_levels):
            rungs = max(rungs, bounds[p, level, 1] - bounds[p, level, 0])
        site.pools[p].terms = <double*>allocate(owner, rungs * sizeof(double))
    return 0


cdef inline void load_pool(Site* site, Py_ssize_t p, double depth, double minor) noexcept nogil:
    """Give pool p its reads, and the coarsest ladder that resolves them."""
    cdef Pool* pool = site.pools + p
    cdef double sharpness = 1 + depth / (pool.chromosomes + depth * site.dispersion)
    cdef Py_ssize_t level = 0
    while level < site.n_levels - 1 and site.resolutions[level] < sharpness:
        level += 1
    cdef const cnp.int64_t* bounds = site.ladder_bounds + 2 * (p * site.n_levels + level)
    pool.depth, pool.minor, pool.low, pool.high = depth, minor, 0, 0
    pool.copies, pool.log_weights = site.copies + bounds[0], site.log_weights + bounds[0]
    pool.rungs = bounds[1] - bounds[0]


cdef inline void load_reads(Site* site, const int* ref, const int* alt) noexcept nogil:
    cdef Py_ssize_t p, at
    cdef double refs = 0, alts = 0, information = 0, depth
    for p in range(site.n_pools):
        refs += ref[site.column[p]]
        alts += alt[site.column[p]]
    site.flipped = alts > refs
    site.read_rate = (min(refs, alts) + 0.5) / (refs + alts + 1)
    for p in range(site.n_pools):
        at = site.column[p]
        depth = <double>ref[at] + alt[at]
        load_pool(site, p, depth, ref[at] if site.flipped else alt[at])
        information += depth * site.pools[p].chromosomes / (depth + site.pools[p].chromosomes)
    # The spline's error is about information * spacing^6 / 46080.
    site.spacing = max(0.125, min(1.0, pow(6 / (1 + information * site.read_rate), 1.0 / 6)))


cdef inline void set_error(Site* site, double error) noexcept nogil:
    cdef Py_ssize_t p
    site.error = error
    site.version += 1
    for p in range(site.n_pools):
        site.pools[p].high = 0


cdef inline double _stirling(double x) noexcept nogil:
    """log Γ(x + 3) + x + 3 − log √(2π), to 3e-7."""
    cdef double y = x + 3, r = 1 / y, r2 = r * r
    return (y - 0.5) * log(y) + r * (1.0 / 12 - r2 * (1.0 / 360 - r2 * (1.0 / 1260)))


cdef inline double _rising(double x) noexcept nogil:
    return x * (x + 1) * (x + 2)


cdef inline hot _fill_terms(
    const Pool* pool, Py_ssize_t first, double error, double dispersion
) noexcept nogil:
    """One block of terms. With dispersion, R is the beta-binomial with θ's mean and variance."""
    cdef double minor = pool.minor, major = pool.depth - pool.minor, depth = pool.depth
    cdef double per_copy = 1 / pool.chromosomes, gain = 1 - 2 * error
    cdef double spread = gain * gain * dispersion / (pool.chromosomes + dispersion)
    cdef double share, mean, total, a, b
    cdef double reads[RUNG_BLOCK]
    cdef const double* copies = pool.copies + first
    cdef int j
    if dispersion == 0:
        for j in range(RUNG_BLOCK):
            mean = error + gain * copies[j] * per_copy
            reads[j] = minor * log(mean) + major * log(1 - mean)
    else:
        for j in range(RUNG_BLOCK):
            share = copies[j] * per_copy
            mean = error + gain * share
            # The 1e-9 makes a pool with no copy binomial, short of cancelling all digits.
            total = 1 / (spread * share * (1 - share) / (mean * (1 - mean)) + 1e-9) - 1
            a, b = mean * total, (1 - mean) * total
            reads[j] = (
                _stirling(a + minor) - _stirling(a) + _stirling(b + major) - _stirling(b)
                - _stirling(total + depth) + _stirling(total)
                + log(
                    _rising(a) * _rising(b) * _rising(total + depth)
                    / (_rising(a + minor) * _rising(b + major) * _rising(total))
                )
            )
    for j in range(RUNG_BLOCK):
        pool.terms[first + j] = reads[j] + pool.log_weights[first + j]


cdef inline void _start_window(const Site* site, Pool* pool, double frequency) noexcept nogil:
    """Begin at the block that holds a rough guess of the pool's allele count."""
    cdef double seen = pool.minor - site.error * pool.depth
    cdef double guess = pool.chromosomes * (frequency * pool.chromosomes + seen) / (
        pool.chromosomes + pool.depth
    )
    pool.low = 0
    while pool.low + RUNG_BLOCK < pool.rungs and pool.copies[pool.low + RUNG_BLOCK] <= guess:
        pool.low += RUNG_BLOCK
    pool.high = pool.low + RUNG_BLOCK
    _fill_terms(pool, pool.low, site.error, site.dispersion)


cdef inline hot _sum_terms(const Site* site, Pool* pool, double odds, Curve* out) noexcept nogil:
    """The log of the sum over z, with the mean and variance of z as its derivatives."""
    cdef const double* copies = pool.copies
    cdef const double* terms = pool.terms
    cdef double top = -1e300, total = 0, first = 0, second = 0, weight, origin, offset
    cdef Py_ssize_t j, block
    for j in range(pool.low, pool.high):
        top = max(top, terms[j] + copies[j] * odds)
    while True:
        if pool.high < pool.rungs and terms[pool.high - 1] + copies[pool.high - 1] * odds > top - 9:
            block = pool.high
            pool.high += RUNG_BLOCK
        elif pool.low > 0 and terms[pool.low] + copies[pool.low] * odds > top - 9:
            pool.low -= RUNG_BLOCK
            block = pool.low
        else:
            break
        _fill_terms(pool, block, site.error, site.dispersion)
        for j in range(block, block + RUNG_BLOCK):
            top = max(top, terms[j] + copies[j] * odds)
    origin = copies[pool.low]
    for j in range(pool.low, pool.high):
        weight = exp(max(terms[j] + copies[j] * odds - top, -100.0))
        offset = copies[j] - origin
        total += weight
        first += weight * offset
        second += weight * offset * offset
    first /= total
    out.value, out.slope = top + log(total), origin + first
    out.bend = second / total - first * first


cdef inline Curve exact_curve(
    Site* site, Py_ssize_t first, Py_ssize_t stop, double odds
) noexcept nogil:
    """l(η) and two derivatives, summed over pools [first, stop). Pools without reads add 0."""
    cdef Curve total = Curve(0, 0, 0), part
    cdef double frequency = expit(odds), chromosomes = 0
    cdef Pool* pool
    cdef Py_ssize_t p
    for p in range(first, stop):
        pool = site.pools + p
        if pool.depth == 0:
            continue
        if pool.high == 0:
            _start_window(site, pool, frequency)
        _sum_terms(site, pool, odds, &part)
        total.value += part.value
        total.slope += part.slope
        total.bend += part.bend
        chromosomes += pool.chromosomes
    total.value -= chromosomes * softplus(odds)
    total.slope -= chromosomes * frequency
    total.bend -= chromosomes * frequency * (1 - frequency)
    return total


cdef inline void _join(Site* site, Py_ssize_t group, Knot* knot, double odds) noexcept nogil:
    """The quintic that matches three derivatives at this knot and at the next."""
    cdef double h = site.spacing, gap, turn, twist
    cdef double* c = knot.polynomial
    cdef int side
    for side in range(2):
        if knot[side].made_at != site.version:
            knot[side].made_at = site.version
            knot[side].curve = exact_curve(
                site, site.group_start[group], site.group_start[group + 1], odds + side * h
            )
    c[0], c[1], c[2] = knot.curve.value, h * knot.curve.slope, 0.5 * h * h * knot.curve.bend
    gap = knot[1].curve.value - c[0] - c[1] - c[2]
    turn = h * knot[1].curve.slope - c[1] - 2 * c[2]
    twist = h * h * knot[1].curve.bend - 2 * c[2]
    c[3] = 10 * gap - 4 * turn + 0.5 * twist
    c[4] = -15 * gap + 7 * turn - twist
    c[5] = 6 * gap - 3 * turn + 0.5 * twist
    knot.joined_at = site.version


cdef inline Curve group_curve(Site* site, Py_ssize_t group, double odds) noexcept nogil:
    cdef double inside = odds if odds > -ODDS_LIMIT else -ODDS_LIMIT
    inside = min(inside, <double>ODDS_LIMIT)
    cdef double scale = 1 / site.spacing, t = (inside + ODDS_LIMIT) * scale
    cdef Py_ssize_t index = <Py_ssize_t>t
    cdef Knot* knot = site.knots + group * MAX_KNOTS + index
    cdef const double* c = knot.polynomial
    cdef Curve curve
    if knot.joined_at != site.version:
        _join(site, group, knot, index * site.spacing - ODDS_LIMIT)
    t -= index
    curve.slope = scale * (c[1] + t * (2 * c[2] + t * (3 * c[3] + t * (4 * c[4] + t * 5 * c[5]))))
    curve.bend = scale * scale * (2 * c[2] + t * (6 * c[3] + t * (12 * c[4] + t * 20 * c[5])))
    curve.value = c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * c[5]))))
    if odds != inside:
        curve.value += (odds - inside) * curve.slope
    return curve


cdef inline double group_odds(
    const Site* site, Py_ssize_t group, const double* coefficients
) noexcept nogil:
    cdef double odds = 0
    cdef Py_ssize_t i
    for i in range(site.n_terms):
        odds += site.rows[group * site.n_terms + i] * coefficients[i]
    return odds


cdef inline double log_likelihood(Site* site, const double* coefficients) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t group
    for group in range(site.n_groups):
        total += group_curve(site, group, group_odds(site, group, coefficients)).value
    return total
