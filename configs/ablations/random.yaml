# For build-qa and probe: random frames within each segment.
allocation:
  strategy: random
