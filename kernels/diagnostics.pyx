"""Convergence diagnostics of many parameters at once."""

import numpy as np

from convergence cimport Convergence, split_convergence
from vector cimport hot


cdef hot diagnose(
    const double* draws, Py_ssize_t chains, Py_ssize_t length, double* means, Convergence* result
) noexcept nogil:
    result[0] = split_convergence(draws, chains, length, length, means)


def split_r_hat_and_ess(const double[:, :, ::1] draws):
    """R-hat and ESS of each parameter in `draws[parameter, chain, draw]`."""
    cdef Py_ssize_t k
    cdef Convergence result
    cdef double[::1] means = np.empty(2 * draws.shape[1])
    cdef double[::1] r_hat = np.empty(draws.shape[0]), ess = np.empty(draws.shape[0])
    with nogil:
        for k in range(draws.shape[0]):
            diagnose(&draws[k, 0, 0], draws.shape[1], draws.shape[2], &means[0], &result)
            r_hat[k] = result.r_hat
            ess[k] = result.ess
    return np.asarray(r_hat), np.asarray(ess)
