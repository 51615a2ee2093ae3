"""An evaluation's result, as tables for the terminal."""

from typing import Any

from dualvad_ray.cli import output
from dualvad_ray.errors import counted, some


def _interval(bounds: Any) -> str:
    return f"{bounds[0]:.4f} to {bounds[1]:.4f}" if bounds else ""


def print_evaluation(result: dict[str, Any]) -> None:
    steps = [f"smoothed by {result['sigma']:g} frames"] if result["sigma"] else []
    steps += [f"VERA's {step.replace('_', ' ')}" for step in result["vera_steps"]]
    output.stdout(
        f"{result['dataset']}, protocol {result['protocol']}: "
        f"{counted(result['videos'], 'video')} ({result['abnormal_videos']} abnormal), "
        f"{result['frames']} frames ({result['positive_frames']} positive); "
        f"{', '.join(steps) or 'scores as given'}"
    )
    if result["left_out"]:
        output.stdout(
            f"Left out {counted(result['videos_left_out'], 'video')}: {some(result['left_out'], 3)}"
        )
    if ignored := result["unlabelled"]:
        output.stdout(f"Ignored {counted(len(ignored), 'video')} not asked for: {some(ignored, 3)}")
    output.stdout()
    rows = [
        (name, output.figure(result[name]), result["undefined"].get(name) or _interval(bounds))
        for name, bounds in result["intervals"].items()
    ]
    output.table(("metric", "value", "95% interval"), rows)
    output.stdout(
        f"  Alarms are scores of at least {result['alarm_threshold']:.4f} ({result['alarm_threshold_from']})."
    )
    output.heading("Without looking at a pixel:")
    blind = [(name, *map(output.figure, values.values())) for name, values in result["baselines"].items()]
    output.table(("baseline", *result["baselines"]["constant"]), blind)
    if result["per_class"]:
        output.heading("Frame AUC within each class's videos:")
        classes = [
            (name, output.figure(c["auc"]), _interval(c["interval"]))
            for name, c in result["per_class"].items()
        ]
        output.table(("class", "value", "95% interval"), classes)
    if "comparison" in result:
        other, difference = result["comparison"]["other"], result["comparison"]["difference"]
        output.heading(f"Against {result['comparison']['scores']}:")
        paired = [
            (name, output.figure(other[name]), output.figure(difference[name]), _interval(bounds))
            for name, bounds in difference["intervals"].items()
        ]
        output.table(("metric", "other", "this - other", "paired 95% interval"), paired)
    for title, variants in result.get("analyses", {}).items():
        output.stdout()
        figures = [
            (v["variant"], output.figure(v["frame_auc"]), output.figure(v["frame_ap"])) for v in variants
        ]
        output.table((title, "frame_auc", "frame_ap"), figures)
