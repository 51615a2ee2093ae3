"""Find moments in a scan's stored embeddings, by a phrase or by another moment."""
