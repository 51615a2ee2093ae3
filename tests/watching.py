"""`watch` without Ray, a step at a time."""

import contextlib
import functools
import io
import json
import threading
import time

from benchmarks.harness.processes import wait_for
from benchmarks.harness.stand_in import PlainExecutor
from dualvad_ray import Run
from dualvad_ray.errors import StoppedError
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.storage import Location
from dualvad_ray.store.lock import claim
from dualvad_ray.store.run_manifest import MANIFEST
from dualvad_ray.watching.session import keep_watch, opened_session
from dualvad_ray.watching.setup import Setup


class Guard:
    """Watches a `Site`'s folder. Each `with` block is one job, and the lines of all are kept."""

    def __init__(self, site):
        self.site, self.lines, self.executor = site, io.StringIO(), PlainExecutor()
        site.videos.mkdir(exist_ok=True)
        site.described = []

    @contextlib.contextmanager
    def job(self, notify=(), streams=(), configs=(), **overrides):
        out, settings = Location.of(self.site.out), self.site.settings(*configs, **overrides)
        make_pipeline = functools.partial(pipeline_for, load_prober=self.site.prober)
        setup = Setup(out, settings, make_pipeline, [self.site.videos, *streams], notify, self.lines)
        with claim(out, MANIFEST) as held, opened_session(setup, held) as self.session:
            run = self.session.open_run()
            time.sleep(0.02)  # A file's dates lag the clock by a tick.
            self.watcher = self.session.watcher(run, self.executor)
            yield self.watcher

    def settle(self):
        """Work until nothing is left, and return the run."""
        for _ in range(2):
            while self.watcher.step():
                pass
            self.session.outages.check()
        return Run(self.site.out)

    @property
    def alerts(self):
        return [line for line in self.told if line["type"] != "update"]

    @property
    def updates(self):
        return [line for line in self.told if line["type"] == "update"]

    @property
    def told(self):
        wait_for(lambda: not list((self.site.out / "alerts/stdout").glob("*.json")), 30)
        return [json.loads(line) for line in self.lines.getvalue().splitlines()]

    @property
    def labels(self):
        return [alert.get("label", alert["type"]) for alert in self.alerts]


class Job(threading.Thread):
    """The whole of `keep_watch`, with quick retries."""

    def __init__(
        self,
        site,
        monkeypatch,
        start_workers=lambda pipeline, folder: contextlib.nullcontext(PlainExecutor()),
        configs=(),
        sources=None,
        url=None,
    ):
        super().__init__()
        monkeypatch.setattr("dualvad_ray.watching.session.RETRY_SECONDS", 0.05)
        monkeypatch.setattr("dualvad_ray.watching.outages.LOOK_SECONDS", 0.05)
        monkeypatch.setattr("dualvad_ray.watching.outages.FAULT_SECONDS", 0.3)
        monkeypatch.setattr("dualvad_ray.watching.setup.LOOK_SECONDS", 0.05)
        monkeypatch.setattr("dualvad_ray.watching.status_reporter.REPORTING_SECONDS", 0.1)
        site.videos.mkdir(exist_ok=True)
        self.lines, self.stop, self.error = io.StringIO(), threading.Event(), None
        make_pipeline, settings = (
            functools.partial(pipeline_for, load_prober=site.prober),
            site.settings(*configs),
        )
        self.setup = Setup(
            Location.of(site.out),
            settings,
            make_pipeline,
            [site.videos] if sources is None else sources,
            (),
            self.lines,
            url,
        )
        self.arguments = self.setup, start_workers, self.stop

    def run(self):
        try:
            keep_watch(*self.arguments)
        except StoppedError as error:
            self.error = error

    @contextlib.contextmanager
    def running(self, caplog):
        caplog.set_level("INFO")
        caplog.clear()
        self.start()
        try:
            wait_for(lambda: "Watching." in caplog.text, 60)
            yield self
        finally:
            self.stop.set()
            self.join()

    def has_told(self, count):
        """Wait for so many alerts, and return all. Updates are none."""
        wait_for(lambda: len(self.alerts) >= count, 60)
        return self.alerts

    @property
    def alerts(self):
        whole_lines = self.lines.getvalue().split("\n")[:-1]
        return [line for line in map(json.loads, whole_lines) if line["type"] != "update"]
