title: "Probe-VAD, Table IX: where five thresholds lie"
config: ../probe_vad.yaml
columns:
  - {name: MSAD AUC, dataset: msad, metric: frame_auc}
  - {name: MSAD AP, dataset: msad, metric: frame_pr_auc_trapezoid}
rows:
  - name: Even
    read: {thresholds: [0.2, 0.4, 0.6, 0.8, 1.0]}
    published: [87.41, 78.12]
  - name: Mostly low
    read: {thresholds: [0.1, 0.2, 0.3, 0.6, 1.0]}
    published: [87.28, 77.76]
  - name: Mostly in the middle
    read: {thresholds: [0.1, 0.3, 0.5, 0.7, 1.0]}
    published: [87.31, 77.90]
  - name: Mostly high
    read: {thresholds: [0.1, 0.4, 0.7, 0.9, 1.0]}
    published: [87.49, 78.15]
