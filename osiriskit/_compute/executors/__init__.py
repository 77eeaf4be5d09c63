"""Run tasks on threads, forked processes or a Dask cluster."""
