"""The web app in which a person watches a run's events and marks them."""
