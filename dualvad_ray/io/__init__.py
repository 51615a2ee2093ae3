"""Videos, text files and stored runs. Nothing here imports torch."""
