"""An evaluation's result, as tables for the terminal."""

from typing import Any

from dualvad_ray.cli import output
from dualvad_ray.evaluation.evaluate import AT_FALSE_RATE
from dualvad_ray.evaluation.measures import NOT_APPLICABLE
from dualvad_ray.reporting.times import clock
from dualvad_ray.wording import counted, some

COMPARED = ("frame_auc", "frame_ap", "abnormal_only_auc", "video_auc")
COMPARED_WITHOUT_TIMES = (
    "video_auc",
    "event_recall",
    "false_alarms_per_hour",
    "normal_videos_with_alarm",
    "label_accuracy",
)
LISTED = 5  # the most rows of each list of mistakes, and of the curve
MISTAKES = {
    "misses": ("Misses, the nearest to an alarm first", ("class",)),
    "false_alarms": ("False alarms, the highest first", ("label",)),
    "wrong_labels": ("Wrong labels, the highest first", ("class", "label")),
}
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
    _print_scope(result)
    output.stdout()
    rows = [
        (name, output.figure(result[name]), result["undefined"].get(name) or _interval(bounds))
        for name, bounds in result["intervals"].items()
        if _applies(name, result)
    ]
    output.table(("metric", "value", "95% interval"), rows)
    level = f"{result['alarm_threshold']:.4f}"
    if result["counts_own_alarms"]:
        output.stdout(f"  Alarms are the run's own events, at its level of {level}.")
    else:
        output.stdout(f"  Alarms are scores of at least {level} ({result['alarm_threshold_from']}).")
    # A level that was only derived from these videos is no one's alarm level, so its mistakes say little.
    if result["alarm_threshold_from"] != AT_FALSE_RATE:
        _print_alarms(result)
    if result["baselines"]:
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
        sigma = result["comparison"]["sigma"]
        smoothed = "" if sigma == result["sigma"] else f", which is smoothed by {sigma:g} frames"
        output.heading(f"Against {result['comparison']['scores']}{smoothed}:")
        paired = [
            (name, output.figure(other[name]), output.figure(difference[name]), _interval(bounds))
            for name, bounds in difference["intervals"].items()
            if _applies(name, result)
        ]
        output.table(("metric", "other", "this - other", "paired 95% interval"), paired)
    for name, variants in result.get("analyses", {}).items():
        title, column, figures = ANALYSES[name]
        output.heading(title)
        output.table(
            (column, *figures), [(v["variant"], *(output.figure(v[f]) for f in figures)) for v in variants]
        )


def _applies(metric: str, result: dict[str, Any]) -> bool:
    return result["undefined"].get(metric) not in NOT_APPLICABLE


def _print_scope(result: dict[str, Any]) -> None:
    steps = [f"smoothed by {result['sigma']:g} frames"] if result["sigma"] else []
    steps += [f"VERA's {step.replace('_', ' ')}" for step in result["vera_steps"]]
    videos = f"{counted(result['videos'], 'video')} ({result['abnormal_videos']} abnormal)"
    if result["positive_frames"] is None:
        scope = f"{videos}, with one class each and no times"
    else:
        scope = (
            f"{result['dataset']}, protocol {result['protocol']}: {videos}, "
            f"{result['frames']} frames ({result['positive_frames']} positive)"
        )
    output.stdout(f"{scope}; {', '.join(steps) or 'scores as given'}")
    _print_left_out(result["left_out"])
    if ignored := result["unlabelled"]:
        output.stdout(f"Ignored {counted(len(ignored), 'video')} not asked for: {some(ignored, 3)}")


def _print_alarms(result: dict[str, Any]) -> None:
    if by_class := result["alarms_by_class"]:
        output.heading("Incidents by class:")
        rows = [(name, *("-" if n is None else n for n in own.values())) for name, own in by_class.items()]
        output.table(("class", "incidents", "found", "named rightly"), rows)
    if curve := result["alarm_curve"]:
        output.heading("At other alarm levels:")
        figures = ("threshold", "event_recall", "false_alarms_per_hour", "normal_videos_with_alarm")
        shown = dict.fromkeys(round(at * (len(curve) - 1) / (LISTED - 1)) for at in range(LISTED))
        output.table(figures, [[output.figure(curve[at][name]) for name in figures] for at in shown])
    for name, (title, columns) in MISTAKES.items():
        if mistakes := result[name]:
            rest = f"; --json lists all {len(mistakes)}" if len(mistakes) > LISTED else ""
            output.heading(f"{title}{rest}:")
            lines = [
                (
                    f"{each['peak_score']:.3f}",
                    *(each[c] or "-" for c in columns),
                    _moment(each),
                    each["video"],
                )
                for each in mistakes[:LISTED]
            ]
            output.table(("score", *columns, "peak", "video"), lines)


def _moment(mistake: dict[str, Any]) -> str:
    return f"frame {mistake['peak_frame']}" if mistake["peak_time"] is None else clock(mistake["peak_time"])


def print_comparison(result: dict[str, Any]) -> None:
    output.stdout(f"On the {counted(result['videos'], 'video')} that all have:")
    _print_left_out(result["left_out"])
    first, *others = result["results"]
    output.heading("Smoothing:")
    output.table(
        ("scores", "sigma in frames"), [(side["scores"], f"{side['sigma']:g}") for side in result["results"]]
    )
    for name in COMPARED if _applies("frame_auc", first) else COMPARED_WITHOUT_TIMES:
        output.heading(f"{name}:")

        def cells(side: dict[str, Any], name: str = name) -> tuple[str, str]:
            return output.figure(side[name]), _interval(side["intervals"][name])

        rows = [(other["scores"], *cells(other), *cells(other["difference"])) for other in others]
        header = ("scores", "value", "95% interval", "minus the first", "paired 95% interval")
        output.table(header, [(first["scores"], *cells(first), "", ""), *rows])


def _print_left_out(videos: dict[str, str]) -> None:
    if videos:
        output.stdout(f"Left out {counted(len(videos), 'video')}: {some(videos, 3)}")
