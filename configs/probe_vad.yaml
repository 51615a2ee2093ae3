# Probe-VAD as its authors publish it. docs/papers.md marks the departures that this undoes.
# The real weights of this model have not been tried.
model:
  name: DAMO-NLP-SG/VideoLLaMA3-7B
prompt:
  yes_answers: YES
  no_answers: NO
clips:
  shared_frames: false
  times_from: video
