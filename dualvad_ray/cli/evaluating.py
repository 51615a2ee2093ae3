"""The commands that read scores: `evaluate`, `compare`, `report`, `export` and `calibrate`."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from dualvad_ray.choices import Protocol, VideoScore
from dualvad_ray.cli import output
from dualvad_ray.cli.metrics import print_comparison, print_evaluation
from dualvad_ray.cli.options import (
    AllowMissing,
    AsJson,
    Cameras,
    Configs,
    Only,
    Overrides,
    RunFolder,
    Since,
    Until,
    settings_from,
)
from dualvad_ray.errors import InputError
from dualvad_ray.wording import counted, some

if TYPE_CHECKING:
    from dualvad_ray.io.run import Run

EVALUATE_READS = {"evaluation.dataset", "evaluation.protocol", "timeline.sigma", "events.threshold"}


def _flag(name: str, text: str) -> Any:
    return Option(name, help=text)


Annotations = Annotated[
    str, Option("--annotations", metavar="FILE", help="A dataset's annotations, or a video,start,end CSV.")
]
DatasetName = Annotated[
    str | None,
    Option(
        "--dataset",
        metavar="NAME",
        help="UCF-Crime, XD-Violence, MSAD or custom. By default, recognised from the annotations.",
    ),
]
ProtocolName = Annotated[
    Protocol | None,
    Option("--protocol", help="How annotations count frames. By default lavad.", case_sensitive=False),
]
VideoScoreName = Annotated[VideoScore, Option("--video-score", help="What video AUC ranks videos by.")]


def evaluate(
    scores: Annotated[
        str, Argument(help="A run, a table of video, frame, score, or a folder of Probe-VAD JSON.")
    ],
    annotations: Annotations,
    only: Only = None,
    dataset: DatasetName = None,
    protocol: ProtocolName = None,
    allow_missing: AllowMissing = False,
    compare: Annotated[
        str | None, Option(metavar="SCORES", help="Other scores, for a paired difference.")
    ] = None,
    analyses: Annotated[
        bool, _flag("--analyses", "Add results by threshold, interval, subset and smoothing.")
    ] = False,
    sigma: Annotated[float | None, Option(min=0, max=1e5, help="Smooth by this many frames instead.")] = None,
    vera_retrieval: Annotated[
        bool, _flag("--vera-retrieval", "First average each video's similar clips.")
    ] = False,
    embeddings: Annotated[
        str | None, Option(metavar="RUN", help="A scan of the same videos, for --vera-retrieval.")
    ] = None,
    vera_smoothing: Annotated[bool, _flag("--vera-smoothing", "Smooth as VERA does instead.")] = False,
    vera_rounding: Annotated[bool, _flag("--vera-rounding", "Round scores to one decimal.")] = False,
    vera_position_weights: Annotated[
        bool, _flag("--vera-position-weights", "Favour each video's middle.")
    ] = False,
    video_score: VideoScoreName = "max",
    threshold: Annotated[
        float | None, Option(help="The alarm threshold for event recall and false alarms.")
    ] = None,
    fps: Annotated[
        float | None, Option(min=0.001, help="The frame rate, for scores that have no times.")
    ] = None,
    resamples: Annotated[
        int, Option(min=0, max=10_000, help="Resamples of videos for the intervals.")
    ] = 1000,
    configs: Configs = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Measure scores against annotations."""
    from dualvad_ray.evaluation.evaluate import evaluate

    settings = settings_from(configs, overrides, None)

    def configured(section: str, name: str) -> Any:
        values = getattr(settings, section)
        return getattr(values, name) if name in values.model_fields_set else None

    result = evaluate(
        scores,
        annotations,
        only,
        compare=compare,
        analyses=analyses,
        dataset=dataset or configured("evaluation", "dataset"),
        protocol=protocol or configured("evaluation", "protocol"),
        allow_missing=allow_missing,
        sigma=configured("timeline", "sigma") if sigma is None else sigma,
        vera_retrieval=vera_retrieval,
        embeddings=embeddings,
        vera_smoothing=vera_smoothing,
        vera_rounding=vera_rounding,
        vera_position_weights=vera_position_weights,
        video_score=video_score,
        threshold=configured("events", "threshold") if threshold is None else threshold,
        fps=fps,
        resamples=resamples,
    )
    if unread := {text.partition("=")[0].strip().lower() for text in overrides or ()} - EVALUATE_READS:
        output.stderr(f"Warning: evaluate does not read {some(unread)}. To change scores, run probe again.")
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print_evaluation(result)


def compare(
    scores: Annotated[
        list[str],
        Argument(metavar="SCORES", help="Two or more, each as for evaluate. The first is the base."),
    ],
    annotations: Annotations,
    only: Only = None,
    dataset: DatasetName = None,
    protocol: ProtocolName = None,
    allow_missing: AllowMissing = False,
    video_score: VideoScoreName = "max",
    as_json: AsJson = False,
) -> None:
    """Measure several sets of scores on the same videos."""
    from dualvad_ray.evaluation.evaluate import compare

    result = compare(
        scores,
        annotations,
        only,
        dataset=dataset,
        protocol=protocol,
        allow_missing=allow_missing,
        video_score=video_score,
    )
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print_comparison(result)


def report(
    run: RunFolder,
    annotations: Annotated[
        str | None, Option(metavar="FILE", help="Shade the ground truth and draw curves.")
    ] = None,
    only: Only = None,
    cameras: Cameras = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Write RUN/report.html, one page that works offline."""
    from dualvad_ray.reporting.report import write_report

    output.stdout(
        str(write_report(_open(run), annotations, only, cameras=cameras or (), since=since, until=until))
    )


def export(
    run: RunFolder,
    form: Annotated[
        Literal["probe-vad", "csv", "clips", "annotations"],
        Option(
            "--format",
            help="csv lists the events, clips writes an MP4 for each, annotations lists the verdicts, "
            "and probe-vad writes each video's scores as JSON.",
            case_sensitive=False,
        ),
    ],
    out: Annotated[str, Option(metavar="PATH", help="A folder for probe-vad and clips, or else a file.")],
    cameras: Cameras = None,
    since: Since = None,
    until: Until = None,
    verdict: Annotated[
        Literal["real", "false-alarm", "none"] | None,
        Option(help="For csv and clips: only the events with this verdict.", case_sensitive=False),
    ] = None,
) -> None:
    """Write events, clips, verdicts or scores to files."""
    from dualvad_ray.io.storage import Location
    from dualvad_ray.reporting.export import export_annotations, export_events, export_probe_vad
    from dualvad_ray.reporting.selection import Selection

    if verdict and form not in ("csv", "clips"):
        raise InputError("--verdict goes with the formats csv and clips")
    selection = Selection.of(
        _open(run), cameras or (), since, until, "false_alarm" if verdict == "false-alarm" else verdict
    )
    if form == "clips":
        from dualvad_ray.reporting.mp4 import export_clips

        written, problems = export_clips(selection, Location.of(out))
        output.stdout(f"Wrote {counted(written, 'clip')} to {out}")
        output.reasons("Clips that are missing or incomplete", problems)
        raise Exit(1 if problems else 0)
    write, what = {
        "csv": (export_events, "event"),
        "annotations": (export_annotations, "annotated video"),
        "probe-vad": (export_probe_vad, "video"),
    }[form]
    output.stdout(f"Wrote {counted(write(selection, Location.of(out)), what)} to {out}")


def calibrate(
    run: RunFolder,
    false_alarms_per_hour: Annotated[float, Option(metavar="N", help="The rate that you can live with.")],
    out: Annotated[str, Option(metavar="FILE", help="The config file to write.")],
) -> None:
    """Fit the alarm threshold to your own normal footage.

    All of the run's footage counts as normal, except what is marked real in review.
    """
    from dualvad_ray.evaluation import calibration
    from dualvad_ray.io.storage import Location

    file = Location.of(out)
    if file.is_folder():
        raise InputError(f"{out} is a folder; --out takes a file name")
    result = calibration.calibrate(normal := _open(run), false_alarms_per_hour)
    file.write(result.as_config().encode())
    alarms = ("at most " if normal.settings.scans else "") + counted(result.alarms, "alarm")
    output.stdout(f"Threshold {result.threshold:.6f} raises {alarms} in {result.hours:.3g} hours.")
    output.stdout(f"On such footage the rate is below {result.upper_rate:.3g} an hour, with 95% confidence.")
    for verdict, words in (
        ("real", "real"),
        ("false_alarm", "as false alarms"),
    ):
        if verdict in result.judged:
            total, reaching = result.judged[verdict]
            output.stdout(f"Events marked {words} that reach it: {reaching} of {total}.")
    output.stdout("Copy it to a local file for --config." if file.scheme else f"Use it with --config {out}")
    if result.hours < result.hours_for_confidence:
        output.stderr(
            "Warning: the footage is too short to confirm that rate; "
            f"it takes {result.hours_for_confidence:.3g} hours."
        )


def _open(folder: str) -> "Run":
    from dualvad_ray.config.reliability import warn_of_small_model
    from dualvad_ray.io.run import Run

    run = Run(folder)
    warn_of_small_model(run.settings)
    return run
