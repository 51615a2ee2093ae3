# For build-qa and probe: more frames where anomalies are likely.
allocation:
  strategy: focused
