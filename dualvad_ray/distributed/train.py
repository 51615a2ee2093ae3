"""The fine-tuning job, on Ray Train."""

import contextlib
import logging
import math
from collections import Counter
from typing import Any

import ray

from dualvad_ray.config import Settings
from dualvad_ray.distributed import interrupts
from dualvad_ray.distributed.agreements import StatusBoard
from dualvad_ray.distributed.capacity import Capacity
from dualvad_ray.distributed.coordinator import Coordinator
from dualvad_ray.distributed.executor import RayExecutor
from dualvad_ray.distributed.ray_internals import quiet
from dualvad_ray.distributed.resources import Pool, size_workers
from dualvad_ray.distributed.runtime import check_output, check_visible, connect, environment
from dualvad_ray.distributed.startup import loading_libraries
from dualvad_ray.distributed.waiting import WorkerWait
from dualvad_ray.errors import DualVadError, StoppedError, require_extra
from dualvad_ray.qa.records import read_qa
from dualvad_ray.reporting.progress import ProgressBar
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.lock import claim
from dualvad_ray.training.examples import Examples, for_training, lines_in_use, steps_an_epoch
from dualvad_ray.training.folder import MANIFEST, TrainingFolder

log = logging.getLogger(__name__)

START_TIMEOUT, START_SECONDS = "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", 60.0


def train(qa: Where, out: Where, settings: Settings | None = None) -> Location:
    """Fine-tune on a QA set into the folder `out`, or resume that, and return the adapter's location."""
    require_extra("train")
    folder = TrainingFolder(Location.of(out))
    check_output(folder.root)
    with RayExecutor() as executor:
        settings = for_training(settings or executor.default_settings())
        lines, pool = lines_in_use(read_qa(qa), settings.train), size_workers(settings, executor.capacity)
        with claim(folder.root, MANIFEST) as held:
            folder = TrainingFolder(folder.root, held)
            examples, revision = folder.open(lines, settings)
            if not folder.finished:
                log.info(
                    "Training on %d examples, validating on %d.",
                    len(examples.train),
                    len(examples.validation),
                )
                with connect():
                    _fit(
                        examples,
                        folder,
                        settings.replace("model", revision=revision),
                        pool,
                        executor.capacity,
                    )
            folder.cache.delete()
    return folder.adapter


def _fit(
    examples: Examples, folder: TrainingFolder, settings: Settings, pool: Pool, capacity: Capacity
) -> None:
    """Run the training workers to the end, and show their progress."""
    from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

    quiet("ray.train")
    steps = settings.train.epochs * steps_an_epoch(len(examples.train), settings.train)
    bar, seen = ProgressBar("Training", "steps", steps), dict[str, int]()
    # Ray Train tries again and again to start its workers, and only a limit on those tries can end it.
    wait, a_try = WorkerWait([pool], capacity, settings), min(START_SECONDS, settings.job.wait_seconds)
    tries = math.ceil(settings.job.wait_seconds / a_try)

    def show(counts: Counter[str], ended: list[str]) -> None:
        seen.update(counts)
        wait.hear(counts)
        wait.check()
        bar.show(seen.get("step", 0), waiting="workers" not in seen)

    with contextlib.closing(Coordinator()) as coordinator, bar, coordinator.watched(show):
        trainer = TorchTrainer(
            _work,
            train_loop_config={"job": (ray.put(examples), folder, settings, pool.threads, coordinator)},
            scaling_config=ScalingConfig(
                num_workers=pool.min_size,
                use_gpu=pool.gpus > 0,
                resources_per_worker={"CPU": pool.cpus, "GPU": pool.gpus},
            ),
            run_config=RunConfig(
                name=folder.checkpoints.name,  # Ray Train resumes from what it finds under this name.
                storage_path=folder.root.path,
                storage_filesystem=folder.root.filesystem,
                failure_config=FailureConfig(settings.job.attempts - 1, controller_failure_limit=tries - 1),
                checkpoint_config=CheckpointConfig(num_to_keep=2),
            ),
        )
        try:
            with interrupts.restored(), environment({START_TIMEOUT: str(a_try)}):
                trainer.fit()
        except SystemExit:  # Ray Train answers Ctrl-C by ending its workers, and then the program.
            raise KeyboardInterrupt from None
        except TrainingFailedError as error:
            reason = str(error).strip().splitlines()[-1]
            raise StoppedError(f"training failed ({reason}): run the same command again to resume") from error


def _work(config: dict[str, Any]) -> None:
    """The loop that Ray Train runs in each worker."""
    with loading_libraries():
        import ray.train
        import torch

        from dualvad_ray.training.loop import Trainer

    examples, folder, settings, threads, coordinator = config["job"]
    if coordinator.ask(StatusBoard.error):
        return  # An attempt before this one met an error that trying again cannot cure.
    torch.set_num_threads(threads)
    coordinator.forward_logs()
    coordinator.tell(StatusBoard.count, "workers", 1)

    def keep(checkpoint: str) -> None:
        ray.train.report({}, ray.train.Checkpoint.from_directory(checkpoint))

    try:
        with coordinator.busy():
            check_visible(folder.root)
            trainer = Trainer(ray.get(examples), folder, settings)
            if checkpoint := ray.train.get_checkpoint():
                with checkpoint.as_directory() as local:
                    trainer.resume(local)
                log.info("Resuming after step %d.", trainer.step)
            trainer.run(keep, lambda step: coordinator.tell(StatusBoard.reach, "step", step))
    except DualVadError as error:
        coordinator.ask(StatusBoard.stop, error)
        raise
