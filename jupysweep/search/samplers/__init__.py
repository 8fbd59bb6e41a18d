"""The policies that choose the next point."""
