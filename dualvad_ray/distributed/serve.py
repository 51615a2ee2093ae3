"""The HTTP scorer on Ray Serve: one gateway in front of autoscaling model replicas."""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from ray import serve
from ray.serve import metrics
from ray.serve.exceptions import RayServeException

from dualvad_ray.config import Settings, load_settings
from dualvad_ray.config.reliability import warn_of_small_model
from dualvad_ray.distributed import interrupts
from dualvad_ray.distributed.capacity import capacity
from dualvad_ray.distributed.ray_internals import bind_replica_to_loopback, quiet
from dualvad_ray.distributed.resources import size_replicas
from dualvad_ray.distributed.runtime import attaching, connect
from dualvad_ray.distributed.startup import loading_libraries
from dualvad_ray.distributed.waiting import wait_for_room
from dualvad_ray.errors import (
    DualVadError,
    InputError,
    ModelError,
    SettingsError,
    StoppedError,
    first_line,
    is_machine_fault,
)
from dualvad_ray.serving.access import API_KEY, is_loopback, key_digest, listen_on
from dualvad_ray.serving.api import Updates, create_api
from dualvad_ray.serving.progress import Tracker, Unavailable
from dualvad_ray.serving.replies import Progress
from dualvad_ray.vlm.weights import identify, pinned_to, with_absolute_paths

log = logging.getLogger(__name__)

APPLICATION = "dualvad"
PROGRESS_SECONDS = 1.0


def _keep_on_loopback() -> None:
    """On one machine, a replica needs no port that another could reach."""
    if is_loopback(ray.util.get_node_ip_address()):
        bind_replica_to_loopback()


class Model:
    """A replica that holds the model and scores the gateway's requests."""

    def __init__(self, settings: Settings, threads: int) -> None:
        with loading_libraries():
            import torch

            from dualvad_ray.serving.service import Service

        _keep_on_loopback()
        torch.set_num_threads(threads)
        self.service = Service(settings)
        # A thread for each request: they take turns at the model, a batch of clips at a time.
        self.threads = ThreadPoolExecutor(settings.serve.max_queue)
        self.clips = metrics.Counter("dualvad_clips_probed", "Clips that the model has scored.")

    async def call(self, method: str, *arguments: Any) -> AsyncIterator[Any]:
        """Run a method of `Service`. Yield its progress now and then, and last its result or its error."""
        with (tracker := Tracker(self.clips.inc)).wanted():
            work = asyncio.wrap_future(self.threads.submit(self._run, method, *arguments, tracker))
            while not (await asyncio.wait([work], timeout=PROGRESS_SECONDS))[0]:
                yield tracker.progress
            yield work.result()

    def _run(self, method: str, *arguments: Any) -> Any:
        """Errors are returned: raised, they would arrive wrapped in Ray's error and a traceback."""
        try:
            return getattr(self.service, method)(*arguments)
        except DualVadError as error:
            return error
        except Exception as error:  # Whatever one odd file sets off in a decoder or a processor.
            log.exception("A request failed.")
            return (Unavailable if is_machine_fault(error) else InputError)(first_line(error))


@serve.ingress()
class Gateway:
    """The one deployment that speaks HTTP. It checks each request and passes it to a model replica."""

    def __init__(self, model: Any, settings: Settings, identities: dict[str, str], key: bytes | None) -> None:
        _keep_on_loopback()
        self.model, self.api = model, create_api(self._call, settings, identities, key)

    def __serve_build_asgi_app__(self) -> Any:
        return self.api

    async def _call(self, method: str, *arguments: Any) -> Updates:
        yield Progress(stage="waiting for the model")
        updates = self.model.options(stream=True).call.remote(method, *arguments)
        try:
            async for update in updates:
                if isinstance(update, DualVadError):
                    raise update
                yield update
        except (ray.exceptions.RayActorError, RayServeException) as error:
            raise Unavailable("a model replica stopped while it had this request") from error
        except (asyncio.CancelledError, GeneratorExit):
            updates.cancel()
            raise


def application(settings: Settings) -> Any:
    settings, limits = with_absolute_paths(settings), settings.serve
    identities, pool = identify(settings), size_replicas(settings, capacity())
    warn_of_small_model(settings)
    model = serve.deployment(
        Model,
        ray_actor_options={"num_cpus": pool.cpus, "num_gpus": pool.gpus},
        max_ongoing_requests=limits.max_queue,
        max_constructor_retry_count=settings.job.attempts,
        graceful_shutdown_timeout_s=limits.max_seconds,
        graceful_shutdown_wait_loop_s=0.2,
        autoscaling_config={
            "min_replicas": limits.min_replicas,
            "max_replicas": pool.max_size,
            "target_ongoing_requests": 2,
            "upscale_delay_s": limits.upscale_seconds,
            "downscale_delay_s": limits.downscale_seconds,
        },
    ).bind(pinned_to(settings, identities), pool.threads)
    # The gateway keeps its own count of the queue, so that it can always refuse in JSON and answer /healthz.
    gateway = serve.deployment(
        Gateway,
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=10_000,
        graceful_shutdown_wait_loop_s=0.2,
    )
    return gateway.bind(model, settings, identities, key_digest(os.environ.get(API_KEY)))


def build(args: Mapping[str, Any]) -> Any:
    """The entry point for `serve run` and KubeRay. `config` and `set` are as on the command line."""
    if unknown := args.keys() - {"config", "set"}:
        raise SettingsError(f"the application takes the args config and set, not {min(unknown)}")
    configs = args.get("config", ())
    configs = [configs] if isinstance(configs, str) else configs
    return application(
        load_settings(
            *configs, overrides=args.get("set", ()), count_gpus=lambda: capacity().gpus_for_the_preset()
        )
    )


def serve_forever(settings: Settings, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    listen_on(host, port).close()
    bound, on_a_cluster = application(settings), attaching()
    with connect(with_metrics=True):
        quiet("ray.serve")
        if on_a_cluster and serve.status().proxies:  # It would keep its own address, and not say so.
            raise InputError("Serve is running on this cluster already: add to it with `serve run`")
        interrupts.interrupt_on_sigterm()  # also in a Ray that the caller started
        try:
            if on_a_cluster and settings.serve.min_replicas:
                wait_for_room(size_replicas(settings, there := capacity()), there, settings)
            try:
                serve.start(proxy_location="HeadOnly", http_options={"host": host, "port": port})
            except TimeoutError as error:
                raise StoppedError(f"Ray Serve did not start in time: {first_line(error)}") from error
            log.info("Loading the model.")
            try:
                serve.run(bound, name=APPLICATION)
            except RuntimeError as error:
                raise ModelError(f"the server cannot start: {str(error).strip().splitlines()[-1]}") from error
            node = ray.nodes()[0]
            log.info("Serving on http://%s:%d/ (API at /docs). Ctrl-C stops it.", host, port)
            log.info(
                "Metrics, for the token in RAY_AUTH_TOKEN: http://%s:%d/metrics",
                node["NodeManagerAddress"],
                node["MetricsExportPort"],
            )
            threading.Event().wait()
        except KeyboardInterrupt:
            log.info("Stopping.")
        finally:
            if on_a_cluster:  # Embedded Ray ends with this process.
                serve.shutdown()
