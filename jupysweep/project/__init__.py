"""A user's code: finding it, freezing it, pickling it, and telling whether it has changed."""
