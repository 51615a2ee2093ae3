"""Metrics against annotations, and alarm calibration. Nothing here loads torch or Ray."""
