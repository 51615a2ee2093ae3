title: "Probe-VAD, Table X: the profile's fall between neighbouring thresholds"
note: >-
  Only the figures that the paper's text states are listed as published.
config: ../probe_vad.yaml
columns:
  - {name: MSAD AUC, dataset: msad, metric: frame_auc}
  - {name: MSAD AP, dataset: msad, metric: frame_pr_auc_trapezoid}
  - {name: Abnormal minus normal, dataset: msad, metric: mean_gap}
rows:
  - name: From 0.1 to 0.2
    read: {drop_after: 0.1}
  - name: From 0.2 to 0.3
    read: {drop_after: 0.2}
  - name: From 0.3 to 0.4
    read: {drop_after: 0.3}
  - name: From 0.4 to 0.5
    read: {drop_after: 0.4}
    published: [34.36, "-", -0.0116]
  - name: From 0.5 to 0.6
    read: {drop_after: 0.5}
    published: ["-", "-", 0.0593]
  - name: From 0.6 to 0.7
    read: {drop_after: 0.6}
  - name: From 0.7 to 0.8
    read: {drop_after: 0.7}
  - name: From 0.8 to 0.9
    read: {drop_after: 0.8}
    published: [83.77, 74.79, "-"]
  - name: From 0.9 to 1.0
    read: {drop_after: 0.9}
