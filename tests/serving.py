"""The server in one process: the deployments' own methods, with a direct call where Serve puts a handle."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import uvicorn
from ray.util.metrics import Counter

from benchmarks.harness.processes import wait_for
from dualvad_ray.distributed.serve import Gateway, Model
from dualvad_ray.serving.access import key_digest, listen_on
from dualvad_ray.serving.api import create_api


class DirectCall:
    """Stands in for the streaming reply of a handle."""

    def __init__(self, replica, *arguments):
        self.updates = replica.call(*arguments)

    def __aiter__(self):
        return self.updates

    def cancel(self):
        pass


def api_of(service, key=None, **limits):
    replica = object.__new__(Model)
    vars(replica).update(service=service, threads=ThreadPoolExecutor(2), clips=Counter("clips"))
    gateway = Mock(**{"model.options.return_value.call.remote": partial(DirectCall, replica)})
    settings = service.scorer.settings.replace("serve", **limits)
    return create_api(partial(Gateway._call, gateway), settings, {}, key_digest(key))


@contextlib.contextmanager
def served(app):
    """Serve an app on a free port of loopback, in a thread, and give its address."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    with listen_on("127.0.0.1", 0) as listening:
        (thread := threading.Thread(target=server.run, args=([listening],))).start()
        try:
            wait_for(lambda: server.started)
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
