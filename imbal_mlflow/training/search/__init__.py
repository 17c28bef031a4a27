"""The hyperopt search of each candidate, on threads or on Dask."""
