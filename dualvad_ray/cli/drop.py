"""`dualvad drop`."""

from typing import Annotated

from typer import Argument, Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import RunFolder
from dualvad_ray.wording import counted, some


def drop(
    run: RunFolder,
    videos: Annotated[
        list[str] | None,
        Argument(metavar="VIDEO", help="Names or folders, as the run's tables have them."),
    ] = None,
    only: Annotated[
        str | None, Option("--list", metavar="FILE", help="Drop the videos that this file names.")
    ] = None,
    missing: Annotated[bool, Option("--missing", help="Drop the videos whose files are gone.")] = False,
) -> None:
    """Take videos out of a run. Their files are not touched."""
    from dualvad_ray.runs.drop import drop_videos

    dropped = drop_videos(run, videos or (), only=only, missing=missing)
    output.stdout(f"Dropped {counted(len(dropped), 'video')}{': ' if dropped else ''}{some(dropped)}")
