"""`watch` without Ray, a step at a time."""

import contextlib
import io
import json
import time

from benchmarks.processes import wait_for
from benchmarks.stand_in import PlainExecutor
from dualvad_ray import Run
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.storage import Location
from dualvad_ray.watching.receivers import printing_to, receivers_for
from dualvad_ray.watching.session import opened_for_watching
from dualvad_ray.watching.streams.address import stream_from


class Guard:
    """Watches a `Site`'s folder. Each `with` block is one job, and the lines of all are kept."""

    def __init__(self, site):
        self.site, self.lines, self.executor = site, io.StringIO(), PlainExecutor()
        site.videos.mkdir(exist_ok=True)
        site.described = []

    @contextlib.contextmanager
    def job(self, notify=(), streams=(), **overrides):
        out, folder = Location.of(self.site.out), Location.of(self.site.videos)
        streams = list(map(stream_from, streams))
        pipeline = pipeline_for(self.site.settings(**overrides), self.site.prober)
        receivers = [printing_to(self.lines), *receivers_for(notify)]
        with opened_for_watching([folder], streams, out, pipeline, receivers) as (self.session, run):
            self.session.bring_up_to_date(run)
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
        wait_for(lambda: not list((self.site.out / "alerts/stdout").glob("*.json")), 30)
        return [json.loads(line) for line in self.lines.getvalue().splitlines()]

    @property
    def labels(self):
        return [alert.get("label", alert["type"]) for alert in self.alerts]
