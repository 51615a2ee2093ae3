title: "Probe-VAD, Figure 7: each threshold alone, and the mean profiles"
note: >-
  Only the figures that the paper's text states are listed as published.
config: ../probe_vad.yaml
columns:
  - {name: MSAD AUC, dataset: msad, metric: frame_auc}
  - {name: MSAD AP, dataset: msad, metric: frame_pr_auc_trapezoid}
  - {name: Mean of normal clips, dataset: msad, metric: mean_normal}
  - {name: Mean of abnormal clips, dataset: msad, metric: mean_abnormal}
  - {name: Abnormal minus normal, dataset: msad, metric: mean_gap}
rows:
  - name: Threshold 0.1
    read: {at: 0.1}
    published: ["-", "-", "-", "-", 0.3294]
  - name: Threshold 0.2
    read: {at: 0.2}
  - name: Threshold 0.3
    read: {at: 0.3}
  - name: Threshold 0.4
    read: {at: 0.4}
    published: ["-", 78.39, "-", "-", "-"]
  - name: Threshold 0.5
    read: {at: 0.5}
  - name: Threshold 0.6
    read: {at: 0.6}
  - name: Threshold 0.7
    read: {at: 0.7}
  - name: Threshold 0.8
    read: {at: 0.8}
    published: [87.54, "-", "-", "-", "-"]
  - name: Threshold 0.9
    read: {at: 0.9}
  - name: Threshold 1.0
    read: {at: 1.0}
