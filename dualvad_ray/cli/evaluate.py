"""`dualvad evaluate` and `compare`."""

import json
import re
from typing import Annotated, Any

from typer import Argument, Option

from dualvad_ray.choices import Protocol, VideoScore
from dualvad_ray.cli import output
from dualvad_ray.cli.options import (
    AllowMissing,
    AsJson,
    Configs,
    Only,
    Overrides,
    settings_from,
)
from dualvad_ray.errors import InputError
from dualvad_ray.wording import some

EVALUATE_READS = {"evaluation.dataset", "evaluation.protocol", "timeline.sigma", "events.threshold"}


def _flag(name: str, text: str) -> Any:
    return Option(name, help=text)


Annotations = Annotated[
    str,
    Option(
        "--annotations",
        metavar="FILE",
        help="A dataset's annotations, or a CSV of video,class or video,start,end.",
    ),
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
FrameRate = Annotated[
    float | None, Option("--fps", min=0.001, help="The frame rate, for scores that have no times.")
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
    fps: FrameRate = None,
    resamples: Annotated[
        int, Option(min=0, max=10_000, help="Resamples of videos for the intervals.")
    ] = 1000,
    configs: Configs = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Measure scores against annotations."""
    from dualvad_ray.cli.metrics import print_evaluation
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
        output.stderr(
            f"Warning: evaluate does not read {some(unread)}. To change scores, run scan or probe again."
        )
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
    sigmas: Annotated[
        list[str] | None,
        Option(
            "--sigma",
            metavar="FRAMES",
            help="Smooth all by this many frames. Or give it for each set in turn, with `own` for its own.",
        ),
    ] = None,
    fps: FrameRate = None,
    as_json: AsJson = False,
) -> None:
    """Measure several sets of scores on the same videos."""
    from dualvad_ray.cli.metrics import print_comparison
    from dualvad_ray.evaluation.evaluate import compare

    each = [_sigma(written) for written in sigmas or ["own"]]
    result = compare(
        scores,
        annotations,
        only,
        dataset=dataset,
        protocol=protocol,
        allow_missing=allow_missing,
        video_score=video_score,
        sigma=each if len(each) > 1 else each[0],
        fps=fps,
    )
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print_comparison(result)


def _sigma(written: str) -> float | None:
    if written.lower() == "own":
        return None
    if not re.fullmatch(r"\d{1,5}(\.\d*)?", written):
        raise InputError(f"--sigma takes a number of frames below 100000, or the word own, not {written!r}")
    return float(written)
