"""The points that one unit of each measurement gives. `benchmarks/fit_weights.py` fits them."""

# Every step starts with the points of the base.
WEIGHTS = {
    "base": 0.9,
    "region": 0.57,
    "action": 0.37,
    "motion": 0.3,
    "amount": 0.21,
    "slowing": 0.18,
    "irregular": 0.54,
    "descent": 0.18,
}
