"""The rules that end a poor trial early."""
