"""Live places: the Dask clusters that a driver holds, and how many jobs to hold."""
