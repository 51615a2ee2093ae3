title: "DUAL-VAD, Table III: the frame level"
note: >-
  The paper follows VERA's protocol, and does not say which of its steps it uses.
config: ../dual_vad.yaml
columns:
  - {name: Frame AUC after VERA's four steps, dataset: ucf_crime, metric: frame_auc, vera: [retrieval, smoothing, rounding, position_weights]}
  - {name: Frame AUC of the raw scores, dataset: ucf_crime, metric: frame_auc}
rows:
  - name: Tuned on the image benchmark
    tuned: true
    set:
      - train.video_weight=0
    published: [85.77, "-"]
