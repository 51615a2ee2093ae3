title: "Probe-VAD: another model"
note: >-
  The paper's second model has 91.97 AUC and 70.69 AP. The text that we have does not name it, so Qwen3-VL is
  our choice.
config: ../probe_vad.yaml
columns:
  - {name: XD-Violence AUC, dataset: xd_violence, metric: frame_auc}
  - {name: XD-Violence AP, dataset: xd_violence, metric: frame_pr_auc_trapezoid}
rows:
  - name: VideoLLaMA3
    published: [92.11, 75.36]
  - name: Qwen3-VL
    set:
      - model.name=Qwen/Qwen3-VL-8B-Instruct
