"""The normal distribution on arrays, without the third of a second that scipy takes to import."""

import numpy as np

cimport normal

ctypedef double (*Function)(double) noexcept nogil


cdef object each(Function function, object values):
    result = np.array(values, dtype=np.float64, order="C")
    cdef double[::1] flat = result.reshape(-1)
    cdef Py_ssize_t i
    with nogil:
        for i in range(flat.shape[0]):
            flat[i] = function(flat[i])
    return result[()]


def normal_cdf(x):
    return each(normal.normal_cdf, x)


def log_normal_cdf(x):
    return each(normal.log_normal_cdf, x)


def normal_quantile(p):
    return each(normal.normal_quantile, p)


def upper_quantile_of_log(log_p):
    return each(normal.upper_quantile_of_log, log_p)
