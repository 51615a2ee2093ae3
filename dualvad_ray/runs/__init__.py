"""A job's side of a run folder: which videos it holds, what is left to do, and publishing."""
