"""A driver's decisions. Events come in and instructions go out, with no I/O, threads or clock."""
