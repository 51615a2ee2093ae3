"""`dualvad scan`, `probe`, `demo` and `incidents`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from dualvad_ray.cli import output, summaries
from dualvad_ray.cli.options import (
    AsJson,
    Configs,
    DryRun,
    LookFor,
    Only,
    Out,
    Overrides,
    RetryFailed,
    Sources,
    cluster_gpus,
    scan_unless_other,
    settings_from,
)

if TYPE_CHECKING:
    from dualvad_ray.config import Settings


def scan(
    sources: Sources,
    out: Out,
    look_for: LookFor = None,
    only: Only = None,
    configs: Configs = None,
    overrides: Overrides = None,
    dry_run: DryRun = False,
    retry_failed: RetryFailed = False,
    as_json: AsJson = False,
) -> None:
    """Find and name the incidents in videos, and write a report."""
    settings = partial(settings_from, ["scan", *(configs or ())], overrides, look_for=look_for)
    if dry_run:
        _dry_run(sources, out, only, settings, retry_failed, as_json)
    else:
        _score(sources, out, only, settings(cluster_gpus), retry_failed, as_json, with_report=True)


def probe(
    sources: Sources,
    out: Out,
    only: Only = None,
    configs: Configs = None,
    overrides: Overrides = None,
    dry_run: DryRun = False,
    retry_failed: RetryFailed = False,
    as_json: AsJson = False,
) -> None:
    """Score videos by the severity that the model gives each clip."""
    settings = partial(settings_from, configs, overrides)
    if dry_run:
        _dry_run(sources, out, only, settings, retry_failed, as_json)
    else:
        _score(sources, out, only, settings(cluster_gpus), retry_failed, as_json)


def incidents() -> None:
    """Print the list of things that scan looks for, to edit."""
    from dualvad_ray.config.loading import BUILT_IN_LIST

    print(BUILT_IN_LIST.read_text("utf-8"), end="")


def demo(
    out: Annotated[str, Option(metavar="RUN", help="The run folder.")] = "runs/demo",
    configs: Configs = None,
    overrides: Overrides = None,
) -> None:
    """Scan a short synthetic video and write its report."""
    from dualvad_ray.storage import Location, cache_folder
    from dualvad_ray.store.run import MANIFEST, Run
    from dualvad_ray.video import synthetic

    settings = settings_from(scan_unless_other(["cpu", *(configs or ())]), overrides, None)
    if (Location.of(out) / MANIFEST).exists() and settings.scans and not Run(out).settings.scans:
        output.stderr(f"{out} holds a run that is no scan, so this one goes beside it.")
        out = f"{out.rstrip('/')}-scan"
    # Outside the run, and kept, so that the report can show its frames and a second demo resumes.
    video = cache_folder() / "synthetic_crash.mp4"
    if not video.exists():
        synthetic.write_video(video.with_stem("draft"), synthetic.demo_frames(), synthetic.DEMO_FPS).rename(
            video
        )
    output.stderr(
        f"Scanning a synthetic video, in which two cars crash and burn from second {synthetic.DEMO_CRASH}."
    )
    _score([str(video)], out, None, settings, retry_failed=False, as_json=False, with_report=True)


def _score(
    sources: list[str],
    out: str,
    only: str | None,
    settings: "Settings",
    retry_failed: bool,
    as_json: bool,
    with_report: bool = False,
) -> None:
    from dualvad_ray.distributed.probe import probe_dataset
    from dualvad_ray.reporting.report import write_report

    with output.only_results():
        run = probe_dataset(sources, out, settings, only=only, retry_failed=retry_failed)
    summaries.print_run(run, as_json, write_report(run) if with_report else None)
    raise Exit(1 if run.info["counts"]["failed"] else 0)


def _dry_run(
    sources: list[str],
    out: str,
    only: str | None,
    settings_for: Callable[[Callable[[], float] | None], "Settings"],
    retry_failed: bool,
    as_json: bool,
) -> None:
    from dualvad_ray.datasets import sources as listed
    from dualvad_ray.runs.dry_run import dry_run
    from dualvad_ray.storage import Location
    from dualvad_ray.store.run import MANIFEST, Run

    # It may be run on another machine than the job, so the run says whether that has a GPU.
    folder = Location.of(out)
    on_gpu = (lambda: Run(folder).settings.model.device == "cuda") if (folder / MANIFEST).exists() else None
    settings = settings_for(on_gpu)
    summaries.print_dry_run(
        dry_run(listed.Sources(sources, only), folder, settings, retry_failed), settings, as_json
    )
