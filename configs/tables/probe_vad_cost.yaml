title: "Probe-VAD, Table XIII: speed and storage"
note: >-
  The paper measures 50 of MSAD's videos on its own GPU, and ours covers the whole test list. Its caption
  pipeline stores its captions; ours stores only likelihoods.
config: ../probe_vad.yaml
columns:
  - {name: Frames a second, dataset: msad, metric: frames_per_second}
  - {name: Megabytes stored, dataset: msad, metric: megabytes}
rows:
  - name: Through a caption
    set:
      - probe.evidence=caption
    published: [1.29, 6.06]
  - name: Probe-VAD
    published: [3.14, 0.77]
