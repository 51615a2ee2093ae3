"""`dualvad review` and `learn`."""

from typing import Annotated

from typer import Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import (
    Configs,
    Host,
    Overrides,
    RunFolder,
)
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
    from dualvad_ray.review.server import ReviewServer
    from dualvad_ray.store.run import Run

    opened = Run(run)
    settings = amended(opened.settings, configs or (), overrides or ())
    with ReviewServer(host, port) as server:
        server.serve(opened, settings)


def learn(
    run: RunFolder,
    forget: Annotated[
        bool, Option("--forget", help="Go back to the scores without what was learnt.")
    ] = False,
) -> None:
    """Learn from your verdicts, to raise fewer false alarms."""
    from dualvad_ray.review.learning import learn_from_verdicts

    learnt = learn_from_verdicts(run, forget=forget)
    if not forget:
        rows = (
            (each["camera"] or "(none)", each["real"], each["false_alarms"]) for each in learnt["cameras"]
        )
        output.table(("camera", "real", "false alarms"), rows)
        output.stdout()
    if learnt["events_after"] is None:
        output.stdout(output.LEFT_FOR_THE_JOB)
    else:
        output.stdout(
            f"The run had {counted(learnt['events_before'], 'event')}, and now has {learnt['events_after']}."
        )
