# For train: both benchmarks, equally weighted.
train:
  image_weight: 1
  video_weight: 1
