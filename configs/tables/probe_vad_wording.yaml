title: "Probe-VAD: the wording of the question"
note: >-
  All three wordings are ours. The second row's published figures are those of the paper's best paraphrase.
config: ../probe_vad.yaml
columns:
  - {name: MSAD AUC, dataset: msad, metric: frame_auc}
  - {name: MSAD AP, dataset: msad, metric: frame_pr_auc_trapezoid}
rows:
  - name: At least
    published: [87.55, 78.43]
  - name: Rated above
    set:
      - prompt.question=Answer YES or NO. Would you rate the severity of this clip above {threshold}?
    published: [87.76, 78.97]
  - name: Reaches
    set:
      - prompt.question=Answer YES or NO. Does the severity of this clip reach {threshold}?
