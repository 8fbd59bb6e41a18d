"""A sweep's state, and what follows from it. Nothing here writes, and only the folds change the state."""
