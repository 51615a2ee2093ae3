"""Start Ray inside this process, or attach to a cluster, and say what it has to offer."""

import contextlib
import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import ray

from dualvad_ray.config import local_gpus
from dualvad_ray.distributed import interrupts
from dualvad_ray.errors import InputError, StoppedError, first_line
from dualvad_ray.io.storage import Location

OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps the node on loopback.
    "GLOO_SOCKET_IFNAME": "lo" if os.uname().sysname == "Linux" else "lo0",
}


@dataclass(frozen=True)
class Capacity:
    cpus: float  # now
    gpus: float
    node_cpus: float  # of the smallest node that can work, running or not
    can_have_gpus: bool
    fixed: bool  # no node can join


def attaching() -> bool:
    return bool(ray.is_initialized() or os.environ.get("RAY_ADDRESS", "local") not in ("", "local"))


@contextlib.contextmanager
def connect() -> Iterator[None]:
    """Use the running Ray, the cluster in RAY_ADDRESS (which `ray job submit` sets), or an embedded one."""
    if ray.is_initialized():
        yield
        return
    with interrupts.restored(), _attached() if attaching() else _embedded():
        try:
            interrupts.interrupt_on_sigterm()
            yield
        finally:
            ray.shutdown()


def capacity() -> Capacity:
    """Describe the cluster, or the embedded Ray that would start. This starts none."""
    if not attaching():
        cpus, gpus = ray._private.utils.get_num_cpus(), local_gpus()
        return Capacity(cpus, gpus, cpus, gpus > 0, fixed=True)
    with connect():
        now = ray.cluster_resources()
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        config = ray._private.state.state.get_cluster_config()  # The autoscaler's node types, if it has any.
        nodes += [
            dict(group.resources) for group in getattr(config, "node_group_configs", ()) if group.max_count
        ]
    node_cpus = min((node["CPU"] for node in nodes if node.get("CPU")), default=1)
    return Capacity(
        now.get("CPU", 0), now.get("GPU", 0), node_cpus, any(node.get("GPU") for node in nodes), False
    )


def check_output(folder: Location) -> None:
    if not folder.scheme and "/runtime_resources/" in os.path.realpath(folder.path):
        raise InputError(
            f"{folder} lies in the job's temporary folder, which Ray deletes: give --out an s3:// or gs:// "
            "address, or an absolute path that all nodes share"
        )


def check_visible(folder: Location) -> None:
    """In a worker: the driver has made the folder, so its absence means that it is on another disk."""
    if not folder.exists():
        raise StoppedError(
            f"the worker on {socket.gethostname()} cannot see {folder}: on a cluster, --out must be "
            "s3://, gs:// or a folder that all nodes share"
        )


def quiet(library: str) -> None:
    """Keep one of Ray's libraries off the terminal. Its own log file still gets everything."""
    for handler in logging.getLogger(library).handlers:
        if type(handler).__name__ in ("PlainRayHandler", "StreamHandler"):  # Others may be the user's.
            handler.setLevel(logging.CRITICAL)


@contextlib.contextmanager
def _attached() -> Iterator[None]:
    address = os.environ["RAY_ADDRESS"]
    if address.startswith(("ray://", "http://", "https://")):
        raise InputError(f"RAY_ADDRESS is {address}: reach a remote cluster with `ray job submit`")
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot attach to Ray at {address}: {first_line(error)}") from error
    yield


@contextlib.contextmanager
def _embedded() -> Iterator[None]:
    home = str(Path.home())  # Workers and this process need the real one, for models and cloud credentials.
    with offline():
        # Stopped half-way, Ray would leave processes behind.
        with interrupts.ctrl_c_held(undo=ray.shutdown):
            ray.init(
                "local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": home}},
            )
        with _environment({"HOME": home}):
            yield


@contextlib.contextmanager
def offline() -> Iterator[None]:
    """Keep any Ray that starts inside on loopback, with nothing that reports to or asks anything outside."""
    constants = ray._private.ray_constants
    # Ray read the switch when it was imported, which may have been before this module was.
    was_cluster, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    token = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
    tokens = ray._raylet.AuthenticationTokenLoader.instance()
    with tempfile.TemporaryDirectory(prefix="dualvad-") as home:
        # Unless this file is in its home, Ray's head asks the cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        tokens.reset_cache()
        try:
            with _environment(
                OFFLINE | {"RAY_AUTH_TOKEN": token, "HOME": home, "PYTHONUSERBASE": site.getuserbase()}
            ):
                yield
        finally:
            constants.ENABLE_RAY_CLUSTER = was_cluster
            tokens.reset_cache()


@contextlib.contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
