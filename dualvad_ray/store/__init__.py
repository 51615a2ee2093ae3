"""A run folder: its manifest, catalog, tables and stage outputs. Nothing here imports torch."""
