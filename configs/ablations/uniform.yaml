# For build-qa and probe: frames spread evenly over the video.
allocation:
  strategy: uniform
