title: "Probe-VAD, Table VIII: the number of thresholds"
config: ../probe_vad.yaml
columns:
  - {name: MSAD AUC, dataset: msad, metric: frame_auc}
  - {name: MSAD AP, dataset: msad, metric: frame_pr_auc_trapezoid}
rows:
  - name: 1 threshold
    read: {thresholds: [1.0]}
    published: [86.97, 76.77]
  - name: 2 thresholds
    read: {thresholds: [0.5, 1.0]}
    published: [87.15, 77.51]
  - name: 5 thresholds
    read: {thresholds: [0.2, 0.4, 0.6, 0.8, 1.0]}
    published: [87.41, 78.12]
  - name: 10 thresholds
    published: [87.55, 78.43]
