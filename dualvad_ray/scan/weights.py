"""The points that one unit of each measurement gives. `benchmarks/fit_weights.py` fits them."""

# Every step starts with the points of the base.
WEIGHTS = {
    "base": 1.15,
    "region": 0.59,
    "action": 0.35,
    "motion": 0.27,
    "amount": 0.14,
    "slowing": 0.17,
    "irregular": 0.6,
    "descent": 0.17,
}
