"""The points that one unit of each measurement gives. `benchmarks/fit_weights.py` fits them."""

# Every step starts with the points of the base.
WEIGHTS = {
    "base": -3.0,
    "picture": 0.3,
    "region": 1.0,
    "action": 0.7,
    "motion": 0.2,
    "amount": 0.2,
    "slowing": 0.3,
    "irregular": 1.0,
    "descent": 0.5,
}
