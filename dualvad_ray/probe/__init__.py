"""The papers' method, in which a vision-language model rates the severity of each clip."""
