"""Readers and writers of the text that describes a sweep: parameters, commands, YAML and W&B's sweep files."""
