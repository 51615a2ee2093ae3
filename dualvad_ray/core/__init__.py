"""The maths, as pure functions on numpy arrays."""
