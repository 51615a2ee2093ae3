"""Which camera a video is from, when it was recorded, and which files follow each other."""
