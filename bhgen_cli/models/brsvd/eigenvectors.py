"""The eigenvectors of a large symmetric matrix, with the same digits on any number of threads.

These are the steps of LAPACK's ssyevd. The last, which undoes the reflections that made the matrix
tridiagonal, is done here, since bands of vectors can take it side by side.
"""

from functools import partial

import numpy as np
from scipy.linalg import eigh_tridiagonal, lapack

from bhgen_cli.arrays import Singles
from bhgen_cli.parallel import for_each, slices

_REFLECTIONS_AT_ONCE = 256
_VECTORS_AT_ONCE = 256


def eigenvectors(matrix: Singles, threads: int) -> tuple[Singles, Singles]:
    """The values in rising order, and a column for each. `matrix` is overwritten."""
    n = len(matrix)
    room = int(lapack.ssytrd_lwork(n, lower=True)[0])
    stored, diagonal, beside, scales, _ = lapack.ssytrd(matrix.T, True, room, overwrite_a=True)
    values, vectors = eigh_tridiagonal(diagonal, beside, lapack_driver="stevd")
    for block in reversed(slices(n - 1, _REFLECTIONS_AT_ONCE)):
        # The block's reflections, I − scale v v′ each, multiply to I − V T V′.
        normals = np.tril(stored[block.start + 1 :, block])
        np.fill_diagonal(normals, 1)
        overlaps = scales[block, None] * np.triu(normals.T @ normals, 1)
        np.fill_diagonal(overlaps, 1)
        mixing = np.linalg.inv(overlaps) * scales[block]
        reflect = partial(_reflect, vectors[block.start + 1 :].T, normals, mixing)
        for_each(reflect, slices(n, _VECTORS_AT_ONCE), threads)
    return values, vectors


def _reflect(rows: Singles, normals: Singles, mixing: Singles, band: slice) -> None:
    rows[band] -= rows[band] @ normals @ mixing.T @ normals.T
