__version__ = "0.3.0"

# What a driver, its workers and a login node say to each other. Raise it when a release changes that.
PROTOCOL = 3
SIGNATURE = f"{__version__} (protocol {PROTOCOL})"  # The two ends of a connection must have the same.
