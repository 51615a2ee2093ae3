title: "Probe-VAD: what the model is shown"
note: >-
  Of a single frame, we know only that the paper finds it worse.
config: ../probe_vad.yaml
columns:
  - {name: MSAD AUC, dataset: msad, metric: frame_auc}
  - {name: MSAD AP, dataset: msad, metric: frame_pr_auc_trapezoid}
rows:
  - name: A caption of the clip
    set:
      - probe.evidence=caption
    published: [86.79, 78.32]
  - name: A single frame
    set:
      - clips.frames=1
  - name: Shuffled frames
    set:
      - probe.evidence=shuffled
    published: [87.42, "-"]
  - name: Frames in order
    published: [87.55, 78.43]
