"""The arguments that several commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from dualvad_ray.config import Settings
    from dualvad_ray.store.run import Run

Sources = Annotated[
    list[str], Argument(metavar="SOURCE", help="Video files, folders, or s3:// or gs:// addresses.")
]
RunFolder = Annotated[str, Argument(metavar="RUN", help="A run folder.")]
Configs = Annotated[
    list[str] | None,
    Option(
        "--config",
        metavar="NAME",
        help="A preset (cpu, gpu, paper, fast, recorder, scan) or a YAML file. Repeatable.",
    ),
]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. Repeatable.")]

Reset = Annotated[
    list[str] | None,
    Option(
        "--reset",
        metavar="KEY",
        help="Reset a run's setting, a section or `all` to the defaults. Repeatable.",
    ),
]
Rescore = Annotated[
    bool, Option("--rescore", help="Score the videos again that an earlier release scored differently.")
]
Only = Annotated[
    str | None, Option("--list", metavar="FILE", help="Keep only the videos that this file names.")
]
Cameras = Annotated[
    list[str] | None, Option("--camera", metavar="NAME", help="Only this camera. Repeatable.")
]
Since = Annotated[
    str | None,
    Option(
        "--from", metavar="TIME", help="Only from this time on: '2026-01-05 22:00', yesterday, 22:00 or 12h."
    ),
]
Until = Annotated[
    str | None, Option("--to", metavar="TIME", help="Only until this time, or to the end of this date.")
]
RetryFailed = Annotated[bool, Option("--retry-failed", help="Try the videos that failed before again.")]
Out = Annotated[str, Option(metavar="RUN", help="The run folder. An existing run keeps its settings.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say how much is left to do, and load no model.")]
WithTrial = Annotated[
    bool, Option("--trial", help="A dry run that also times the models briefly, to estimate the job's time.")
]
LookFor = Annotated[
    list[str] | None,
    Option(
        "--look-for", metavar="TEXT", help="A phrase to look for, in place of the built-in list. Repeatable."
    ),
]
AllowMissing = Annotated[bool, Option("--allow-missing", help="Leave out videos without usable scores.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Host = Annotated[
    str, Option(metavar="ADDRESS", help="Any address but loopback needs a key in DUALVAD_API_KEY.")
]


def scan_unless_other(configs: list[str] | None) -> list[str]:
    """Start from the scan preset, unless the configs name another way of sampling."""
    return [*([] if {"paper", "fast"} & set(configs or ()) else ["scan"]), *(configs or ())]


def settings_from(
    configs: list[str] | None,
    overrides: list[str] | None,
    count_gpus: Callable[[], float] | None,
    look_for: list[str] | None = None,
    reset: list[str] | None = None,
) -> "Settings":
    from dualvad_ray.config import load_settings

    return load_settings(
        *configs or (),
        overrides=overrides or (),
        count_gpus=count_gpus,
        look_for=look_for or (),
        reset=reset or (),
    )


def cluster_gpus() -> float:
    from dualvad_ray.distributed.capacity import capacity

    return capacity().gpus_for_the_preset()


def open_run(folder: str) -> "Run":
    from dualvad_ray.config.reliability import warn_of_small_model
    from dualvad_ray.store.run import Run

    run = Run(folder)
    warn_of_small_model(run.settings)
    return run
