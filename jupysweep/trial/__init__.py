"""Run one attempt on one node, with no knowledge of the folder's format."""
