title: "Probe-VAD: how a score is read from the model"
note: >-
  The baselines' figures for UCF-Crime and XD-Violence are worked out from the gains that the paper states. For
  MSAD its text puts the generated score at 79.07 AUC, and its authors' specification at 78.29.
config: ../probe_vad.yaml
columns:
  - {name: UCF-Crime AUC, dataset: ucf_crime, metric: frame_auc}
  - {name: XD-Violence AUC, dataset: xd_violence, metric: frame_auc}
  - {name: MSAD AUC, dataset: msad, metric: frame_auc}
  - {name: MSAD AP, dataset: msad, metric: frame_pr_auc_trapezoid}
rows:
  - name: Generated score
    set:
      - probe.scorer=flat
    read: {scorer: generated}
    published: [72.04, 86.52, 78.29, 69.33]
  - name: Ten-class likelihood
    set:
      - probe.scorer=flat
    published: [84.43, 91.77, 86.77, 77.56]
  - name: Ordinal probe
    published: [86.27, 92.11, 87.55, 78.43]
