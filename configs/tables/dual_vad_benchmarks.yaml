title: "DUAL-VAD, Table IV: what each benchmark adds"
config: ../dual_vad.yaml
columns:
  - {name: Video-level AUC, dataset: ucf_crime, metric: video_auc, video_score: predicted}
  - {name: Frame AUC after VERA's four steps, dataset: ucf_crime, metric: frame_auc, vera: [retrieval, smoothing, rounding, position_weights]}
rows:
  - name: Base model
    published: [81.2, 77.7]
  - name: Image benchmark
    tuned: true
    set:
      - train.video_weight=0
    published: [91.9, 85.7]
  - name: Video benchmark
    tuned: true
    set:
      - train.image_weight=0
    published: [90.8, 83.3]
  - name: Both
    tuned: true
    published: [92.3, 82.3]
