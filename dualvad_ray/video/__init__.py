"""Decode and index video files and folders of frames. Nothing here imports torch."""
