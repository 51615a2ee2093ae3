"""The server in one process: the deployments' own methods, with a direct call where Serve puts a handle."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

from ray.util.metrics import Counter

from dualvad_ray.distributed.serve import Gateway, Model
from dualvad_ray.serving.access import key_digest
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
