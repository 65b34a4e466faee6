"""`run` and `eval bag` on many recordings, each in a process of its own, here or on a Dask cluster."""
