"""Load a vision-language model, and ask it about frames."""
