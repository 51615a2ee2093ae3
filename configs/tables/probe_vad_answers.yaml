title: "Probe-VAD: the answers that are compared"
config: ../probe_vad.yaml
columns:
  - {name: MSAD AUC, dataset: msad, metric: frame_auc}
  - {name: MSAD AP, dataset: msad, metric: frame_pr_auc_trapezoid}
rows:
  - name: A and B
    set:
      - prompt.question=Answer A for yes or B for no. Is the severity of this clip at least {threshold}?
      - prompt.yes_answers=A
      - prompt.no_answers=B
    published: [86.06, 76.97]
  - name: A and B, averaged over both assignments
    set:
      - prompt.question=Answer A for yes or B for no. Is the severity of this clip at least {threshold}?
      - prompt.yes_answers=A
      - prompt.no_answers=B
      - prompt.opposite_question=Answer A for no or B for yes. Is the severity of this clip at least {threshold}?
    published: [86.21, 77.24]
  - name: Averaged over both polarities
    set:
      - prompt.opposite_question=Answer YES or NO. Is the severity of this clip below {threshold}?
    published: [87.27, 78.39]
  - name: YES and NO
    published: [87.55, 78.43]
