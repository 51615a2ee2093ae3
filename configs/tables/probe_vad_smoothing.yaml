title: "Probe-VAD: smoothing and stride"
note: >-
  The widths other than 10 are our choice, as the text that we have gives no figures for the paper's.
config: ../probe_vad.yaml
columns:
  - {name: MSAD AUC, dataset: msad, metric: frame_auc}
  - {name: MSAD AP, dataset: msad, metric: frame_pr_auc_trapezoid}
rows:
  - name: Sigma of 0 clips
    set:
      - timeline.sigma=0
  - name: Sigma of 5 clips
    set:
      - timeline.sigma=80
  - name: Sigma of 10 clips
    published: [87.55, 78.43]
  - name: Sigma of 20 clips
    set:
      - timeline.sigma=320
  - name: Sigma of 40 clips
    set:
      - timeline.sigma=640
  - name: Stride 32, interpolated
    read: {every: 2}
    published: [87.46, 78.25]
