# Genotypes as runs of people who share one signed value, so that a run needs one exponential.

cdef enum:
    WHOLE_RUNS = 6  # 0, 1 or 2 copies, by sign; each fractional dosage is a run of its own
    PARTNERS = 4
    WINDOW = 300

cdef double LEAST_R_SQUARED = 0.2


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    """The SplitMix64 hash."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline Py_ssize_t run_of(double copies, double sign) noexcept nogil:
    cdef Py_ssize_t whole = <Py_ssize_t>copies
    return 2 * whole + (sign > 0) if whole == copies else WHOLE_RUNS


def arrange_runs(carriers, const uint8_t[::1] common, const double[::1] sign):
    """Returns run_start, entry_start, sample, value and centre. Common columns are centred."""
    cdef const int64_t[::1] start = carriers.start
    cdef const int32_t[::1] carrier = carriers.sample
    cdef const float[::1] copies = carriers.copies
    cdef Py_ssize_t n = sign.shape[0], k = common.shape[0], c, i, r, size, runs = 0, entries = 0
    cdef Py_ssize_t place[WHOLE_RUNS + 1]
    cdef const int32_t* who
    cdef const float* amount
    cdef const int32_t[::1] everyone = np.arange(n, dtype=np.int32)
    cdef float[::1] dense = np.empty(n, np.float32)
    most_runs = WHOLE_RUNS * k + np.count_nonzero(np.rint(copies) != carriers.copies)
    arrays = (
        np.zeros(k + 1, np.int64),
        np.zeros(most_runs + 1, np.int64),
        np.empty(np.where(common, n, np.diff(start)).sum(), np.int32),
        np.empty(most_runs),
        np.zeros(k),
    )
    cdef int64_t[::1] run_start = arrays[0], entry_start = arrays[1]
    cdef int32_t[::1] sample = arrays[2]
    cdef double[::1] value = arrays[3], centre = arrays[4]
    with nogil:
        for c in range(k):
            size = start[c + 1] - start[c]
            if size:
                who, amount = &carrier[start[c]], &copies[start[c]]
            if common[c]:
                dense[:] = 0
                for i in range(size):
                    dense[who[i]] = amount[i]
                    centre[c] += <double>amount[i] / n
                who, amount, size = &everyone[0], &dense[0], n
            memset(place, 0, sizeof(place))
            for i in range(size):
                place[run_of(amount[i], sign[who[i]])] += 1
            for r in range(WHOLE_RUNS):
                entries, place[r] = entries + place[r], entries
                if entries > place[r]:
                    value[runs] = (r // 2 - centre[c]) * (1 if r % 2 else -1)
                    runs += 1
                    entry_start[runs] = entries
            for i in range(size):
                r = run_of(amount[i], sign[who[i]])
                if r < WHOLE_RUNS:
                    sample[place[r]] = who[i]
                    place[r] += 1
                else:
                    sample[entries], value[runs] = who[i], (amount[i] - centre[c]) * sign[who[i]]
                    runs, entries = runs + 1, entries + 1
                    entry_start[runs] = entries
            run_start[c + 1] = runs
    return arrays[0], arrays[1][: runs + 1].copy(), arrays[2], arrays[3][:runs].copy(), arrays[4]


cdef inline void offer(
    int64_t* partners, double* merits, int64_t partner, double merit
) noexcept nogil:
    """Keeps the partners whose merit is largest in size."""
    cdef Py_ssize_t j, worst = 0
    for j in range(PARTNERS):
        if fabs(merits[j]) < fabs(merits[worst]):
            worst = j
    if fabs(merit) > fabs(merits[worst]):
        partners[worst], merits[worst] = partner, merit


def find_partners(columns, const int64_t[::1] chosen, const double[::1] sign):
    """For each chosen column, a few nearby ones correlated with it (or −1), and the signs.

    They are picked with some chance, or a cluster of identical columns would only link to itself.
    """
    cdef const int64_t[::1] run_start = columns.run_start, entry_start = columns.entry_start
    cdef const int32_t[::1] sample = columns.sample
    cdef const double[::1] value = columns.value
    cdef Py_ssize_t n = sign.shape[0], k = chosen.shape[0], a, b, r, e
    cdef double cross, part, r_squared, merit
    cdef double[::1] dense = np.zeros(n), total = np.zeros(k), spread = np.zeros(k)
    cdef int64_t[:, ::1] partners = np.full((k, PARTNERS), -1)
    cdef double[:, ::1] merits = np.zeros((k, PARTNERS))
    with nogil:
        for a in range(k):
            for r in range(run_start[chosen[a]], run_start[chosen[a] + 1]):
                for e in range(entry_start[r], entry_start[r + 1]):
                    dense[sample[e]] = value[r]
                    total[a] += value[r] * sign[sample[e]]
                    spread[a] += value[r] * value[r]
            spread[a] -= total[a] * total[a] / n
            for b in range(max(a - WINDOW, 0), a):
                cross = -total[a] * total[b] / n
                for r in range(run_start[chosen[b]], run_start[chosen[b] + 1]):
                    part = 0
                    for e in range(entry_start[r], entry_start[r + 1]):
                        part += dense[sample[e]]
                    cross += part * value[r]
                r_squared = cross * cross / (spread[a] * spread[b])
                if r_squared > LEAST_R_SQUARED:
                    merit = r_squared ** 2 * (1 + scramble(a * k + b) % 1000)
                    merit *= 1 if cross > 0 else -1
                    offer(&partners[a, 0], &merits[a, 0], b, merit)
                    offer(&partners[b, 0], &merits[b, 0], a, merit)
            for r in range(run_start[chosen[a]], run_start[chosen[a] + 1]):
                for e in range(entry_start[r], entry_start[r + 1]):
                    dense[sample[e]] = 0
    return np.asarray(partners), np.sign(merits).astype(np.int8)
