"""Apply a model block by block, locally or on a Dask cluster."""
