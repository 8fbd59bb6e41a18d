"""Plain machines as a cluster, with nothing but SSH between them and the driver."""
