"""Row ops on Dask arrays. It is imported at the first such call."""
