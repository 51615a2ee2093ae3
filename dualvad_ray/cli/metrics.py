"""An evaluation's result, as tables for the terminal."""

from typing import Any

from dualvad_ray.cli import output
from dualvad_ray.wording import counted, some

COMPARED = ("frame_auc", "frame_ap", "abnormal_only_auc", "video_auc")
RANKING, MEANS = ("frame_auc", "frame_ap"), ("mean_normal", "mean_abnormal", "mean_gap")
# The title of each analysis, and its columns.
ANALYSES = {
    "thresholds": (
        "Each threshold alone, with the mean profiles of normal and abnormal clips:",
        "thresholds",
        RANKING + MEANS,
    ),
    "intervals": ("The profile's fall from each threshold to the next:", "intervals", RANKING + MEANS),
    "subsets": ("The score from only some thresholds:", "subsets", RANKING),
    "smoothing": ("The score at each smoothing width:", "smoothing", RANKING),
}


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
    _print_left_out(result["left_out"])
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
    for name, variants in result.get("analyses", {}).items():
        title, column, figures = ANALYSES[name]
        output.heading(title)
        output.table(
            (column, *figures), [(v["variant"], *(output.figure(v[f]) for f in figures)) for v in variants]
        )


def print_comparison(result: dict[str, Any]) -> None:
    output.stdout(f"On the {counted(result['videos'], 'video')} that all have:")
    _print_left_out(result["left_out"])
    first, *others = result["results"]
    for name in COMPARED:
        output.heading(f"{name}:")

        def cells(side: dict[str, Any], name: str = name) -> tuple[str, str]:
            return output.figure(side[name]), _interval(side["intervals"][name])

        rows = [(other["scores"], *cells(other), *cells(other["difference"])) for other in others]
        header = ("scores", "value", "95% interval", "minus the first", "paired 95% interval")
        output.table(header, [(first["scores"], *cells(first), "", ""), *rows])


def _print_left_out(videos: dict[str, str]) -> None:
    if videos:
        output.stdout(f"Left out {counted(len(videos), 'video')}: {some(videos, 3)}")
