"""Compiled kernels. Their Cython sources are in the top-level `kernels` folder."""
