"""Boundary, region and object scores of arrays. Only `matching` and `boundary` import numba."""
