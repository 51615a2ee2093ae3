# For train: the image benchmark alone.
train:
  image_weight: 1
  video_weight: 0
