"""Whole jobs, run block by block on threads or on a Dask cluster: the same code either way."""
