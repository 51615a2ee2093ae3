"""One worker's training loop. The process group exists already."""

import io
import logging
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from transformers import get_cosine_schedule_with_warmup

from dualvad_ray.config import Settings
from dualvad_ray.config.stored import stored_form
from dualvad_ray.errors import ModelError
from dualvad_ray.models.adapter import base_digest
from dualvad_ray.training.examples import Example, Examples, schedule, steps_an_epoch
from dualvad_ray.training.folder import TrainingFolder
from dualvad_ray.training.learner import Learner, learner_for
from dualvad_ray.vlm import adapters
from dualvad_ray.vlm.weights import load_model

log = logging.getLogger(__name__)

Point = dict[str, float]  # a step, and what was measured at it


class Trainer:
    """One worker's share of fine-tuning: its steps, its checkpoints and, for the first, the adapter."""

    def __init__(self, examples: Examples, folder: TrainingFolder, settings: Settings) -> None:
        self.examples, self.folder, self.settings = examples, folder, settings
        self.rank, self.workers = torch.distributed.get_rank(), settings.train.workers
        self.family = load_model(settings.model)
        self.base = {
            "name": settings.model.name,
            "revision": settings.model.revision,
            "weights": base_digest(self.family),
        }
        self.learner = learner_for(self.family, settings)
        shown = examples.train * settings.train.epochs + examples.validation * 2
        self.frames_of = self.learner.frame_source(folder, shown)
        self.schedule = schedule(len(examples.train), settings.train)[:, self.rank]
        self.engine = _start_deepspeed(self.learner, len(self.schedule), settings)
        self.history: list[Point] = []
        self.step = self.logged = 0

    def resume(self, checkpoint: str) -> None:
        _, state = self.engine.load_checkpoint(checkpoint, "state", load_module_strict=False)
        self.history, self.step, self.logged = state["history"], state["step"], len(state["history"])

    def run(self, keep: Callable[[str], None], progress: Callable[[int], None]) -> None:
        """Train to the end. `keep` stores a checkpoint folder, of which every worker has written a part."""
        train, steps = self.settings.train, len(self.schedule)
        if self.step == 0 and self.examples.validation:
            self._record({"validation_loss": self._validate()})
        for numbers in self.schedule[self.step :]:
            point = {"learning_rate": self.engine.get_lr()[0], "loss": self._learn(numbers)}
            self.step += 1
            if self.step % steps_an_epoch(len(self.examples.train), train) == 0 and self.examples.validation:
                point["validation_loss"] = self._validate()
            self._record(point)
            if self.step % train.checkpoint_steps == 0 or self.step == steps:
                self._write_events()
                with tempfile.TemporaryDirectory() as checkpoint:
                    state = {"history": self.history, "step": self.step}
                    self.engine.save_checkpoint(checkpoint, "state", state, exclude_frozen_parameters=True)
                    keep(checkpoint)
            progress(self.step)
        if self.rank == 0:
            self._write_adapter()

    def _learn(self, numbers: Sequence[int]) -> float:
        """Take one optimiser step on these examples, and return the mean loss over all workers."""
        total = torch.zeros((), device=self.engine.device)
        for example in (self.examples.train[number] for number in numbers):
            loss = example.weight * self.engine(example, self.frames_of(example))
            self.engine.backward(loss)
            self.engine.step()  # It updates only after the last example.
            total += loss.detach()
        torch.distributed.all_reduce(total)
        if not total.isfinite():
            raise ModelError(
                f"the loss is not finite at step {self.step + 1}: lower train.learning_rate, with a new --out"
            )
        return total.item() / (self.workers * len(numbers))

    @torch.no_grad()
    def _validate(self) -> float:
        """Return the mean loss on the held-out examples, which the workers share out."""
        held_out: list[Example] = self.examples.validation
        total = torch.zeros((), device=self.engine.device)
        for example in held_out[self.rank :: self.workers]:
            total += example.weight * self.learner(example, self.frames_of(example))
        torch.distributed.all_reduce(total)
        return total.item() / sum(example.weight for example in held_out)

    def _record(self, point: Point) -> None:
        self.history.append({"step": self.step, **point})
        if self.rank == 0:
            values = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in point.items())
            log.info("Step %d of %d: %s", self.step, len(self.schedule), values)

    def _write_events(self) -> None:
        """One TensorBoard file a checkpoint: object stores cannot append, and a redo replaces its own."""
        points, self.logged = self.history[self.logged :], len(self.history)
        if self.rank == 0:
            records = RecordWriter(buffer := io.BytesIO())
            for point in points:
                values = [
                    Summary.Value(tag=name, simple_value=v) for name, v in point.items() if name != "step"
                ]
                event = Event(wall_time=time.time(), step=int(point["step"]), summary=Summary(value=values))
                records.write(event.SerializeToString())
            name = f"events.out.tfevents.{int(points[0]['step']):08}"
            (self.folder.root / "tensorboard" / name).write(buffer.getvalue())

    def _write_adapter(self) -> None:
        self.folder.claim.check()
        with tempfile.TemporaryDirectory() as draft:
            self.learner.adapted.save_pretrained(draft, save_embedding_layers=False)
            self.family.processor.save_pretrained(draft)
            for file in Path(draft).iterdir():
                if file.is_file() and file.name != "README.md":  # PEFT's is a blank form.
                    (self.folder.adapter / file.name).write(file.read_bytes())
        manifest = {
            "format_version": adapters.FORMAT_VERSION,
            "base_model": self.base,
            "history": self.history,
        }
        (self.folder.adapter / adapters.MANIFEST).write_json(
            manifest | {"settings": stored_form(self.settings)}
        )


def _start_deepspeed(learner: Learner, steps: int, settings: Settings) -> Any:
    os.environ["DS_ACCELERATOR"] = settings.model.device  # Read when DeepSpeed is imported.
    import deepspeed

    # With this op and DeepSpeed's own Adam left out, nothing has to be compiled.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    train = settings.train
    optimizer = torch.optim.AdamW([p for p in learner.parameters() if p.requires_grad], train.learning_rate)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": train.accumulation,
        "gradient_clipping": 1.0,
        "bf16": {"enabled": settings.model.dtype == "bfloat16"},
        # The default buckets take 2 GB each, for a few million trained weights.
        "zero_optimization": {
            "stage": 2,
            "reduce_bucket_size": 20_000_000,
            "allgather_bucket_size": 20_000_000,
        },
        "checkpoint": {"use_node_local_storage": True},  # Each worker writes to a folder of its own.
    }
    scheduler = get_cosine_schedule_with_warmup(optimizer, int(train.warmup_share * steps), steps)
    return deepspeed.initialize(model=learner, optimizer=optimizer, lr_scheduler=scheduler, config=config)[0]
