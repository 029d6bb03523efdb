"""Generates, compiles, caches and calls Numba kernels."""
