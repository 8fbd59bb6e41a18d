"""What a `Sweep` and the command line do to a sweep: create it, steer it, derive others from it, and clean it up."""
