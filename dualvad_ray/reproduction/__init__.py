"""Reproduce a paper's table: its `recipe`, the `runner` of its rows, and their `shared_work`."""
