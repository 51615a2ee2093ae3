"""Start Ray inside this process, or attach to a cluster."""

import contextlib
import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import ray

from dualvad_ray.distributed import interrupts, ray_internals
from dualvad_ray.errors import InputError, StoppedError, first_line
from dualvad_ray.storage import Location

OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps the node on loopback.
    "GLOO_SOCKET_IFNAME": "lo" if os.uname().sysname == "Linux" else "lo0",
}
EMBEDDED = {  # The user's own environment overrides these.
    "RAY_worker_niceness": "0",  # At Ray's 15, any other program starves the workers.
    "RAY_enable_worker_prestart": "0",  # Such workers lack the job's environment, and would never be used.
    "RAY_prestart_worker_first_driver": "0",
}


def attaching() -> bool:
    """Say whether there is a Ray to use, so that none has to be started."""
    return bool(ray.is_initialized() or os.environ.get("RAY_ADDRESS", "local") not in ("", "local"))


@contextlib.contextmanager
def connect(with_metrics: bool = False) -> Iterator[None]:
    """Use the running Ray, the cluster in RAY_ADDRESS (which `ray job submit` sets), or an embedded one.

    An embedded one exports metrics only if asked to, since it starts seconds sooner without.
    """
    if ray.is_initialized():
        yield
        return
    started = _attached() if attaching() else _embedded(with_metrics)
    with interrupts.restored(), ray_internals.hiding_the_command_line(), started:
        try:
            interrupts.interrupt_on_sigterm()
            yield
        finally:
            ray.shutdown()


def check_output(folder: Location) -> None:
    """Refuse an output folder that would vanish with a submitted job."""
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
def _embedded(with_metrics: bool) -> Iterator[None]:
    home = str(Path.home())  # Workers and this process need the real one, for models and cloud credentials.
    options = EMBEDDED | {"RAY_enable_metrics_collection": str(int(with_metrics))}
    monitors = contextlib.nullcontext() if with_metrics else ray_internals.without_monitors()
    with offline(), environment({name: os.environ.get(name, value) for name, value in options.items()}):
        # Stopped half-way, Ray would leave processes behind.
        with interrupts.ctrl_c_held(undo=ray.shutdown), monitors:
            ray.init(
                "local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": home}},
            )
        with environment({"HOME": home}):
            yield


@contextlib.contextmanager
def offline() -> Iterator[None]:
    """Keep any Ray that starts inside on loopback, with nothing that reports to or asks anything outside."""
    token = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
    with tempfile.TemporaryDirectory(prefix="dualvad-") as home:
        # Unless this file is in its home, Ray's head asks the cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        private = {"RAY_AUTH_TOKEN": token, "HOME": home, "PYTHONUSERBASE": site.getuserbase()}
        with environment(OFFLINE | private), ray_internals.rereading_the_environment():
            yield


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables during the block."""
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
