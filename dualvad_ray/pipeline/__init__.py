"""The pipeline: a list of stages, written once, that Ray Data or a plain loop runs."""
