title: "DUAL-VAD, Table V: the sampling strategy, tuned on the video benchmark alone"
config: ../dual_vad.yaml
columns:
  - {name: Video-level AUC, dataset: ucf_crime, metric: video_auc, video_score: predicted}
rows:
  - name: Uniform
    tuned: true
    set:
      - allocation.strategy=uniform
      - qa.benchmarks=video
      - allocation.clips_per_minute=0
    published: [87.24]
  - name: Random
    tuned: true
    set:
      - allocation.strategy=random
      - qa.benchmarks=video
      - allocation.clips_per_minute=0
    published: [87.88]
  - name: Anomaly-focused
    tuned: true
    set:
      - allocation.strategy=focused
      - qa.benchmarks=video
      - allocation.clips_per_minute=0
    published: [87.92]
