# DUAL-VAD's sampling: segment, score the segments, and spend a budget of clips on the likeliest.
clips:
  grid: 4
segments:
  enabled: true
  still_threshold: 12
