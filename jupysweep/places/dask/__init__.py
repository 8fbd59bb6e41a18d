"""What every Dask cluster of ours is made of: its scheduler, its workers and the link between them."""
