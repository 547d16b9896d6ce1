# A log-likelihood or log-prior of one effect, held as a few knots joined by quintic polynomials.

from libc.math cimport fabs, powf


cdef enum:
    MAX_KNOTS = 161
    COMPONENTS = 3


cdef struct Knot:
    double at
    double value
    double slope
    double bend  # minus the second derivative


cdef struct Curve:
    # Piece i lies left of knot i. The two outer pieces are parabolas.
    int size
    const Knot* knots
    double pieces[MAX_KNOTS + 1][6]


cdef struct Prior:
    # Each component is symmetric about its middle knot. One with no knots is a point mass at 0.
    Curve component[COMPONENTS]


cdef inline void _parabola(double* piece, const Knot* end) noexcept nogil:
    piece[0], piece[1], piece[2] = end.value, end.slope, -0.5 * max(end.bend, 0.0)
    piece[3] = piece[4] = piece[5] = 0


cdef inline void _quintic(double* piece, const Knot* left, const Knot* right) noexcept nogil:
    cdef double h = right.at - left.at, k = 1 / h
    cdef double value = (right.value - left.value - h * (left.slope - 0.5 * h * left.bend)) * k * k
    cdef double slope = (right.slope - left.slope + h * left.bend) * k
    cdef double second = left.bend - right.bend
    piece[0], piece[1], piece[2] = left.value, left.slope, -0.5 * left.bend
    piece[3] = (10 * value - 4 * slope + 0.5 * second) * k
    piece[4] = (7 * slope - 15 * value - second) * k * k
    piece[5] = (6 * value - 3 * slope + 0.5 * second) * k * k * k


cdef inline void join_knots(Curve* curve, const Knot* knots, int size) noexcept nogil:
    cdef int i
    curve.size, curve.knots = size, knots
    if size == 0:
        return
    _parabola(curve.pieces[0], knots)
    for i in range(1, size):
        _quintic(curve.pieces[i], knots + i - 1, knots + i)
    _parabola(curve.pieces[size], knots + size - 1)
    if size > 1:
        # A likelihood with no maximum levels off, and must not outgrow a heavy-tailed prior.
        curve.pieces[0][1] = max(curve.pieces[0][1], 0.0)
        curve.pieces[size][1] = min(curve.pieces[size][1], 0.0)


cdef inline void load_prior(
    Prior* prior, const double[:, ::1] knots, const long long[::1] starts
) noexcept nogil:
    cdef int k
    for k in range(COMPONENTS):
        join_knots(
            &prior.component[k], <const Knot*>&knots[0, 0] + starts[k], starts[k + 1] - starts[k]
        )


cdef inline int piece_of(const Curve* curve, double x) noexcept nogil:
    cdef int low = 0, high = curve.size, middle
    while low < high:
        middle = (low + high) >> 1
        if curve.knots[middle].at <= x:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline double origin_of(const Curve* curve, int piece) noexcept nogil:
    return curve.knots[piece - 1 if piece else 0].at


cdef inline double polynomial(const double* c, double t) noexcept nogil:
    return c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * c[5]))))


cdef inline double value_at(const Curve* curve, double x) noexcept nogil:
    cdef int piece = piece_of(curve, x)
    return polynomial(curve.pieces[piece], x - origin_of(curve, piece))


cdef inline Knot knot_at(const Curve* curve, double x) noexcept nogil:
    cdef int piece = piece_of(curve, x)
    cdef const double* c = curve.pieces[piece]
    cdef double t = x - origin_of(curve, piece)
    return Knot(
        x,
        polynomial(c, t),
        c[1] + t * (2 * c[2] + t * (3 * c[3] + t * (4 * c[4] + t * 5 * c[5]))),
        -(2 * c[2] + t * (6 * c[3] + t * (12 * c[4] + t * 20 * c[5]))),
    )


cdef inline const Knot* centre_of(const Curve* component) noexcept nogil:
    return component.knots + component.size // 2


# Tracing: knots are laid outward until every component's posterior is negligible.

cdef struct Point:
    Knot knot  # of the profile log-likelihood
    double volume  # what integrating out the nuisance, in place of maximising, adds to it
    double rate  # derivatives of higher order grow by about this factor with each order


ctypedef Point (*Likelihood)(void* data, double beta) noexcept nogil


cdef inline double _roughness(const Point* point) noexcept nogil:
    """Times step⁶, this is the quintic's error, step⁶ f⁽⁶⁾ / 46080, in units of 0.002."""
    cdef double size = max(fabs(point.knot.bend), 0.25 * fabs(point.knot.slope) * point.rate)
    cdef double squared = point.rate * point.rate
    return size * squared * squared * (1.0 / 92) + 1e-32


cdef inline double _reach(const Point* point) noexcept nogil:
    return max(3 / point.rate, 0.5 * fabs(point.knot.at))


cdef inline double _longest_step(const Point* point) noexcept nogil:
    return min(powf(_roughness(point), -1.0 / 6), _reach(point))


cdef inline bint _too_long(double step, const Point* point) noexcept nogil:
    cdef double cube = step * step * step
    return cube * cube * _roughness(point) > 1 or step > _reach(point)


cdef inline bint _mass_beyond(
    const Prior* prior, const Point* point, double direction, double* best
) noexcept nogil:
    """Whether any posterior has mass past this point. `best` holds their highest values so far."""
    cdef bint more = False
    cdef double value = point.knot.value + point.volume
    cdef Knot here
    cdef int k
    for k in range(COMPONENTS):
        if prior.component[k].size == 0:
            continue
        here = knot_at(&prior.component[k], point.knot.at)
        best[k] = max(best[k], value + here.value)
        if direction * (point.knot.slope + here.slope) > 0:
            more = True
        elif direction * here.slope > 0:
            more |= value + centre_of(&prior.component[k]).value > best[k] - 12
        else:
            more |= value + here.value > best[k] - 12
    return more


cdef inline int _march(
    Likelihood likelihood, void* data, const Prior* prior, Point* points, int direction,
    double step, double estimate, double* best
) noexcept nogil:
    """Fills points[direction], points[2 * direction]... and returns how many."""
    cdef Point* last = points
    for _ in range(MAX_KNOTS // 2):
        while True:
            last[direction] = likelihood(data, last.knot.at + direction * step)
            if not _too_long(step * (1 / 1.5), last + direction):
                break
            step *= 0.6
        last += direction
        if not _mass_beyond(prior, last, direction, best):
            if direction * (last.knot.at - estimate) > 0:
                break
        step = _longest_step(last)
    return (last - points) * direction


cdef inline void _add_volumes(const Point* points, int size, Knot* knots) noexcept nogil:
    """The volume is small and smooth, so a parabola through three points gives its derivatives."""
    cdef const Point* p
    cdef double left, right, second
    cdef int i
    for i in range(size):
        p = points + min(max(i - 1, 0), size - 3)
        left = (p[1].volume - p.volume) / (p[1].knot.at - p.knot.at)
        right = (p[2].volume - p[1].volume) / (p[2].knot.at - p[1].knot.at)
        second = 2 * (right - left) / (p[2].knot.at - p.knot.at)
        knots[i] = points[i].knot
        knots[i].value += points[i].volume
        knots[i].slope += left + second * (knots[i].at - 0.5 * (p.knot.at + p[1].knot.at))
        knots[i].bend -= second


cdef inline int trace(
    Likelihood likelihood, void* data, const Prior* prior, Point first, double estimate, Knot* knots
) noexcept nogil:
    """Writes knots on both sides of `first`, reaching past `estimate`, and returns how many."""
    cdef Point points[MAX_KNOTS]
    cdef Point* middle = points + MAX_KNOTS // 2
    cdef double best[COMPONENTS]
    cdef double step = _longest_step(&first)
    cdef int k, left, right
    for k in range(COMPONENTS):
        best[k] = -1e300
    middle[0] = first
    _mass_beyond(prior, middle, 1, best)
    if estimate > first.knot.at:
        right = _march(likelihood, data, prior, middle, 1, step, estimate, best)
        left = _march(likelihood, data, prior, middle, -1, step, estimate, best)
    else:
        left = _march(likelihood, data, prior, middle, -1, step, estimate, best)
        right = _march(likelihood, data, prior, middle, 1, step, estimate, best)
    _add_volumes(middle - left, left + right + 1, knots)
    return left + right + 1
