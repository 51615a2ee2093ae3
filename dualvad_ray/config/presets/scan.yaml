# The cascade: two encoders screen every step, and a model may be asked about the best candidates.
# It starts from the recorder preset, and looks for what incidents.yaml lists.
segments:
  enabled: true
  detector: screen
  scorer: screen
  max_seconds: 5
  still_threshold: 12
# These four trade a little accuracy for speed.
screen:
  int8: true
  interpolate_above: 0.85
  skip_quiet: true
model:
  int8: true
allocation:
  clips_per_minute: 0  # On a GPU, `SCAN_ON_A_GPU` gives the model a budget.
  video_frames: 0
probe:
  scorer: questions
clips:
  grid: 1
  frames: 3
  window: 1.1
timeline:
  sigma: 11
events:
  threshold: 0.55
