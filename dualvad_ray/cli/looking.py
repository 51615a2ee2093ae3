"""The commands with which a person looks into footage: `review`, `search`, `ask` and `learn`."""

import dataclasses
import json
from typing import Annotated

from typer import Argument, Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import (
    AsJson,
    Cameras,
    Configs,
    Host,
    Overrides,
    RunFolder,
    Since,
    Until,
    scan_unless_other,
    settings_from,
)
from dualvad_ray.errors import InputError, VideoError
from dualvad_ray.wording import counted


def review(
    run: RunFolder,
    port: Annotated[int, Option(min=1, max=65535, metavar="N", help="The port to listen on.")] = 8080,
    host: Host = "127.0.0.1",
    configs: Configs = None,
    overrides: Overrides = None,
) -> None:
    """Play, mark and search a run's events in a browser."""
    from dualvad_ray.config.loading import amended
    from dualvad_ray.io.run import Run
    from dualvad_ray.reviewing.app import serve_review

    opened = Run(run)
    serve_review(opened, amended(opened.settings, configs or (), overrides or ()), host, port)


def search(
    run: RunFolder,
    text: Annotated[str, Argument(metavar="TEXT", help="What one frame would show, in English.")],
    top: Annotated[int, Option(metavar="N", help="How many moments to list.")] = 10,
    cameras: Cameras = None,
    since: Since = None,
    until: Until = None,
    as_json: AsJson = False,
) -> None:
    """Find the moments of a scan that match a phrase."""
    from dualvad_ray.cli.summaries import print_hits
    from dualvad_ray.io.run import Run
    from dualvad_ray.searching.search import search

    opened = Run(run)
    hits = search(opened, text, top, cameras=cameras or (), since=since, until=until)
    print_hits(hits, opened.settings, as_json)


def ask(
    video: Annotated[str, Argument(metavar="VIDEO", help="A video file, or a folder of frames.")],
    question: Annotated[str, Argument(metavar="QUESTION", help="What you want to know, in English.")],
    start: Annotated[float | None, Option(metavar="SECONDS", help="Look only from here on.")] = None,
    end: Annotated[float | None, Option(metavar="SECONDS", help="Look only until here.")] = None,
    configs: Configs = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Have the model answer a question about a video."""
    from dualvad_ray.config import local_gpus
    from dualvad_ray.io.readers import open_video
    from dualvad_ray.io.storage import Location
    from dualvad_ray.io.text import typed_text
    from dualvad_ray.pipeline.asking import span_frames
    from dualvad_ray.probing.qa_prompt import MAX_QUESTION
    from dualvad_ray.reporting.progress import StageBars

    # All that can be wrong is found before the models take their time to load.
    typed_text(question, "question", MAX_QUESTION)
    settings, file = settings_from(scan_unless_other(configs), overrides, local_gpus), Location.of(video)
    if not file.exists():
        raise InputError(f"{video} is not a file or folder that exists")
    try:
        footage = open_video(file, settings)
    except VideoError as error:
        raise InputError(f"{video}: {error}") from error
    span_frames(footage.index, start, end)

    from dualvad_ray.pipeline.scorer import Scorer

    with StageBars() as bars:
        answer = Scorer(settings).ask_video(
            footage, file.name, question, start, end, bars.advance, bars.begin
        )
    if as_json:
        print(json.dumps(dataclasses.asdict(answer), indent=2))
        return
    for line in answer.answer.splitlines():
        output.stdout(line)
    seconds = ", ".join(f"{time:.1f}" for time in answer.times)
    output.heading(
        f"The model may be wrong. It saw {counted(len(answer.frames), 'frame')}, at {seconds} seconds."
    )


def learn(
    run: RunFolder,
    forget: Annotated[
        bool, Option("--forget", help="Go back to the scores without what was learnt.")
    ] = False,
) -> None:
    """Lower the false alarms that you have marked in review."""
    from dualvad_ray.training.from_verdicts import learn_from_verdicts

    learnt = learn_from_verdicts(run, forget=forget)
    if not forget:
        rows = (
            (each["camera"] or "(none)", each["real"], each["false_alarms"]) for each in learnt["cameras"]
        )
        output.table(("camera", "real", "false alarms"), rows)
        output.stdout()
    if learnt["events_after"] is None:
        output.stdout(
            "A job holds the run, so its rows stay until the next. `watch` uses this for new footage."
        )
    else:
        output.stdout(
            f"The run had {counted(learnt['events_before'], 'event')}, and now has {learnt['events_after']}."
        )
