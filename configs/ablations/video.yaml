# For train: the video benchmark alone.
train:
  image_weight: 0
  video_weight: 1
