# XD-Violence with Probe-VAD's published sampling and protocol. docs/evaluation.md names the files to pass.
evaluation:
  dataset: xd_violence
  protocol: lavad
clips:
  stride: 16
  window: 10
  fps: 2
  frames: 10
timeline:
  sigma: 160
