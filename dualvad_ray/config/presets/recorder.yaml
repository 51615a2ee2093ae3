# Footage as recorders write it: any frame rate, many short files a camera, and a clock in the picture.
clips:
  by_time: true
cameras:
  join: true
segments:
  ignore_camera_effects: true
