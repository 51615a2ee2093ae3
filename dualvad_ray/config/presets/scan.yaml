# The cascade: an image-text encoder screens every step, and the model is asked about the best candidates.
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
  interpolate_above: 0.97
  skip_quiet: true
model:
  int8: true
allocation:
  clips_per_minute: 4
  video_frames: 0
probe:
  scorer: questions
clips:
  grid: 1
  frames: 1
timeline:
  sigma: 11
events:
  threshold: 0.55
