"""From the score of each step to a smoothed timeline and its events."""
