"""What users bring: sources of videos, lists, annotations and tables of scores."""
