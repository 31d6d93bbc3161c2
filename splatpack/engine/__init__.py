"""Tasks on threads or Dask, their store, partitioning and resuming. Knows nothing of compression."""
