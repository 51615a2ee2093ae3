"""`dualvad search` and `ask`."""

import dataclasses
import json
from typing import Annotated

from typer import Argument, Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import (
    AsJson,
    Cameras,
    Configs,
    Overrides,
    RunFolder,
    Since,
    Until,
    scan_unless_other,
    settings_from,
)
from dualvad_ray.errors import InputError, VideoError
from dualvad_ray.wording import counted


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
    from dualvad_ray.searching.search import search
    from dualvad_ray.store.run import Run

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
    from dualvad_ray.cameras.reading import open_video
    from dualvad_ray.config import local_gpus
    from dualvad_ray.datasets.text import typed_text
    from dualvad_ray.reporting.progress import StageBars
    from dualvad_ray.scoring.asking import span_frames
    from dualvad_ray.storage import Location
    from dualvad_ray.vlm.prompts import MAX_QUESTION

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

    from dualvad_ray.scoring.scorer import Scorer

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
