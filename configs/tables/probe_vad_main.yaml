title: "Probe-VAD, Table I: the main results"
note: >-
  The paper's AP is the trapezoid area under the precision-recall curve.
config: ../probe_vad.yaml
columns:
  - {name: UCF-Crime AUC, dataset: ucf_crime, metric: frame_auc}
  - {name: XD-Violence AUC, dataset: xd_violence, metric: frame_auc}
  - {name: XD-Violence AP, dataset: xd_violence, metric: frame_pr_auc_trapezoid}
  - {name: MSAD AUC, dataset: msad, metric: frame_auc}
  - {name: MSAD AP, dataset: msad, metric: frame_pr_auc_trapezoid}
rows:
  - name: Probe-VAD
    published: [86.27, 92.11, 75.36, 87.55, 78.43]
