title: "DUAL-VAD, Table II: the video level"
config: ../dual_vad.yaml
columns:
  - {name: Video-level AUC, dataset: ucf_crime, metric: video_auc, video_score: predicted}
rows:
  - name: Tuned on both benchmarks
    tuned: true
    published: [92.33]
