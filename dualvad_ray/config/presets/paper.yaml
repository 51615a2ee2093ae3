# Probe-VAD's sampling: probe every clip.
clips:
  grid: 1
segments:
  enabled: false
  still_threshold: 0
