"""Choose between the probe and the scan, and turn a video's stage outputs into its rows."""
