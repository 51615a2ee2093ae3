"""`dualvad watch`, `status` and `test-alert`."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import (
    AsJson,
    Configs,
    Host,
    LookFor,
    Out,
    Overrides,
    Reset,
    RunFolder,
    cluster_gpus,
    settings_from,
)
from dualvad_ray.errors import InputError, StoppedError

if TYPE_CHECKING:
    from dualvad_ray.config import Settings
    from dualvad_ray.store.watch_status import Status

Notify = Annotated[
    list[str] | None,
    Option(metavar="URL", envvar="DUALVAD_NOTIFY", help="An Apprise address to send alerts to. Repeatable."),
]


def watch(
    out: Out,
    sources: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE", help="Folders, and streams as NAME=rtsp://…, besides watch.sources."),
    ] = None,
    notify: Notify = None,
    port: Annotated[
        int | None, Option(min=1, max=65535, metavar="N", help="Also serve the review app on this port.")
    ] = None,
    host: Host = "127.0.0.1",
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
        watch(sources or (), out, settings, notify=notify or (), lines=results, port=port, host=host)


def status(run: RunFolder, as_json: AsJson = False) -> None:
    """Show the health of a running watch and its cameras.

    The exit code is 0 if it runs and keeps up, and otherwise 3.
    """
    from dualvad_ray.store.run import Run
    from dualvad_ray.store.watch_status import read_status

    now = read_status((opened := Run(run)).folder)
    if as_json:
        print(now.model_dump_json(indent=2))
    else:
        _print_status(now, opened.settings)
    raise Exit(0 if now.keeps_up else StoppedError.exit_code)


def _print_status(status: "Status", settings: "Settings") -> None:
    from dualvad_ray.reporting.times import local_time
    from dualvad_ray.store.watch_status import UNUSED_EDIT

    def when(moment: datetime | None) -> str:
        return local_time(moment, settings) if moment else "none yet"

    if status.running:
        output.stdout(
            f"watch is running, but {status.problem}."
            if status.problem
            else "watch is running, and keeps up."
        )
        if status.unused_edit:
            output.stdout(f"{UNUSED_EDIT}: {status.unused_edit}")
    else:
        last = f" It last reported at {when(status.reported)}." if status.reported else ""
        output.stdout(f"No watch is running.{last}")
    if status.cameras:
        output.stdout()
        cameras = (
            (c.camera, when(c.last_footage), f"{c.lag_seconds:.0f} s", c.problem or "-")
            for c in status.cameras
        )
        output.table(("camera", "last footage", "lag", "problem"), cameras)
    if status.receivers:
        output.stdout()
        receivers = (
            (r.receiver, when(r.last_delivery), r.waiting, r.problem or "-") for r in status.receivers
        )
        output.table(("receiver", "last delivery", "waiting", "problem"), receivers)
    if disk := status.disk:
        output.heading(f"The disk has {disk.free_bytes / 1e9:.1f} of {disk.total_bytes / 1e9:.1f} GB free.")


def test_alert(configs: Configs = None, notify: Notify = None, overrides: Overrides = None) -> None:
    """Send one alert to each receiver, and say whether it took it."""
    from dualvad_ray.watching.site import receivers_of
    from dualvad_ray.watching.trial_alert import send_a_test

    if not (
        receivers := receivers_of(settings_from(["scan", *(configs or ())], overrides, None), notify or ())
    ):
        raise InputError("there is no receiver: give --notify, or a --config file with watch.notify")
    reasons = send_a_test(receivers)
    for receiver, reason in zip(receivers, reasons, strict=True):
        output.stdout(
            f"{receiver.name} did not take it: {reason}." if reason else f"{receiver.name} took it."
        )
    raise Exit(int(any(reasons)))
