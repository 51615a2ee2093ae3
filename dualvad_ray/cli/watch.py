"""`dualvad watch`."""

import sys
from typing import Annotated

from typer import Argument, Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import Configs, LookFor, Out, Overrides, Reset, cluster_gpus, settings_from


def watch(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE", help="Folders, and streams as NAME=rtsp://…, rtmp://… or http://…."),
    ],
    out: Out,
    notify: Annotated[
        list[str] | None,
        Option(
            metavar="URL", envvar="DUALVAD_NOTIFY", help="An Apprise address to send alerts to. Repeatable."
        ),
    ] = None,
    look_for: LookFor = None,
    configs: Configs = None,
    overrides: Overrides = None,
    reset: Reset = None,
) -> None:
    """Keep scanning folders and live cameras, and send alerts."""
    from dualvad_ray.distributed.watch import watch

    settings, results = (
        settings_from(["scan", *(configs or ())], overrides, cluster_gpus, look_for, reset),
        sys.stdout,
    )
    with output.only_results():
        watch(sources, out, settings, notify=notify or (), lines=results)
