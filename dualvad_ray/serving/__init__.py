"""The HTTP scorer, without Ray: routes, limits and what a model replica does."""
