"""Record cameras' live streams as short files."""
