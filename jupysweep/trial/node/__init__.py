"""On a trial's node: the runner, and what it needs to start, watch and end an attempt."""
