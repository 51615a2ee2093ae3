"""What the stages compute with: the probe, cut detection, segment scores, and their weights."""
