# DUAL-VAD's own pipeline, for build-qa, train and probe: TransNetV2, STEAD, allocation, InternVL3-2B.
# It needs the train and stead extras. The paper's teacher is Gemini: set teacher.base_url and teacher.model.
model:
  name: OpenGVLab/InternVL3-2B-hf
segments:
  enabled: true
  detector: transnetv2
  scorer: stead
  # Their authors' checkpoints: put them in weights/ under your working directory, or name them with --set.
  transnet_weights: weights/transnetv2.pth
  stead_weights: weights/stead.pkl
qa:
  # STEAD was trained and measured on whole videos, so its 0.5 was not set for segments of a few seconds.
  # Look at the classes that build-qa counts before you train.
  abnormal_threshold: 0.5
allocation:
  predict: true  # The video level is the score that the model predicts.
  clips_per_minute: 100000  # At frame level every clip is judged, as in VERA.
# The frame level asks the benchmarks' own anomaly_detection question.
prompt:
  system: You answer questions about camera footage. Go only by what can be seen in the frames.
  question: "Is anything abnormal or dangerous happening? Answer with one of: Yes; No."
  yes_answers: Yes
  no_answers: No
probe:
  thresholds: [1]
timeline:
  sigma: 0
evaluation:
  protocol: vera
train:
  loss: sum
