"""Camera model and rigid motions, in NumPy."""
