"""Start Ray inside this process, or attach to a cluster."""

import contextlib
import inspect
import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil
import ray

from dualvad_ray.distributed import interrupts, ray_internals
from dualvad_ray.errors import InputError, StoppedError, first_line
from dualvad_ray.storage import Location

log = logging.getLogger(__name__)
START_ATTEMPTS, KILL_SECONDS = 3, 10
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
    # On a busy machine, Ray's own 30 and 60 seconds are too few. Its other limits cannot be set.
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_worker_register_timeout_seconds": "300",
}


def attaching() -> bool:
    """Say whether there is a Ray to use, so that none has to be started."""
    return bool(ray.is_initialized() or os.environ.get("RAY_ADDRESS", "local") not in ("", "local"))


@contextlib.contextmanager
def connect(with_metrics: bool = False) -> Iterator[None]:
    """Use the running Ray, the cluster in RAY_ADDRESS (which `ray job submit` sets), or an embedded one.

    An embedded one exports metrics only if asked to, since that takes processor time throughout.
    """
    if ray.is_initialized():
        yield
        return
    started = _attached() if attaching() else _embedded(with_metrics)
    with interrupts.restored(), ray_internals.hiding_the_command_line(), started:
        try:
            interrupts.interrupt_on_sigterm()
            with stopping_on_rays_errors():
                yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def stopping_on_rays_errors() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        raise StoppedError(
            f"Ray stopped the job: {first_line(getattr(error, 'cause', None) or error)}"
        ) from error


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
    with offline(), environment({name: os.environ.get(name, value) for name, value in options.items()}):
        for attempt in range(1, START_ATTEMPTS + 1):
            with contextlib.nullcontext() if with_metrics else ray_internals.without_monitoring():
                problem = _try_to_start(home)
            if problem is None:
                break
            if attempt == START_ATTEMPTS:
                raise StoppedError(
                    f"Ray did not start in {START_ATTEMPTS} tries, perhaps because the machine is too busy "
                    f"({problem}). Run the same command again."
                )
            log.info("Ray did not start (%s), so it is tried again.", problem)
        with environment({"HOME": home}):
            yield


def _try_to_start(home: str) -> str | None:
    """Start Ray, or else end the processes that it got as far as starting and return what went wrong."""
    others = set(psutil.Process().children(recursive=True))
    with interrupts.ctrl_c_held(undo=ray.shutdown):  # Stopped half-way, Ray would leave processes behind.
        try:
            ray.init(
                "local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": home}},
            )
        except Exception as error:  # For a timeout, Ray raises anything down to a plain `Exception`.
            started = [each for each in psutil.Process().children(recursive=True) if each not in others]
            ray.shutdown()
            _end_rays(started)
            return first_line(error).partition(". ")[0].rstrip(".")
    return None


def _end_rays(processes: list[psutil.Process]) -> None:
    """End those of some processes that are Ray's. The caller's other threads may have started the others."""
    rays_folder = os.path.dirname(inspect.getfile(ray))
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if any(word.startswith(("ray::", rays_folder)) for word in process.cmdline()):
                process.kill()
                process.wait(KILL_SECONDS)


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
