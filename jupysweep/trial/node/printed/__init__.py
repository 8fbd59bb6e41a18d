"""Metrics from what a script prints: output is cut into lines, lines are read, and one name is chosen. No I/O."""
