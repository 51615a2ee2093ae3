"""Model-labelled people and vehicles: DETR's boxes in some frames of a video, and whether each one moves.

DETR's backbone needs `pip install timm`.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np
import torch
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config.rules import PERSON, VEHICLE
from dualvad_ray.scan.regions import part_of
from dualvad_ray.storage import Location, short_hash

DETECTOR = "facebook/detr-resnet-50"
CLASSES = {"person": PERSON} | dict.fromkeys(("car", "truck", "bus"), VEHICLE)
EVERY_SECONDS, FIRST_SECONDS = 2, 40
LEAST_CONFIDENCE, CHANGED_LEVELS, MOTION_SECONDS = 0.3, 20, 0.5


class Detection(NamedTuple):
    time: float
    name: str
    confidence: float
    box: list[float]
    moving: float  # the share of the box that has changed half a second later


@cache
def detector():
    size = {"shortest_edge": 576, "longest_edge": 1024}
    model = AutoModelForObjectDetection.from_pretrained(DETECTOR).eval()
    return AutoImageProcessor.from_pretrained(DETECTOR, size=size), model


def detections_in(file: Path, cache_folder: Path) -> list[Detection]:
    stored = cache_folder / f"{short_hash(file.name)}.json"
    if not stored.exists():
        cache_folder.mkdir(parents=True, exist_ok=True)
        stored.write_text(json.dumps(list(_detect(file))))
    return [Detection(*each) for each in json.loads(stored.read_text())]


def _detect(file):
    video, (processor, model) = open_video(Location.of(file), dualvad_ray.load_settings("scan")), detector()
    times = video.index.times
    for time in np.arange(1, min(times[-1] - MOTION_SECONDS, FIRST_SECONDS), EVERY_SECONDS):
        frames = sorted(set(times.searchsorted([time, time + MOTION_SECONDS]).tolist()))
        picture, *_, later = [*(pictures := list(video.pictures(frames))), pictures[-1]]
        grey, later_grey = (np.asarray(each.convert("L"), np.int16) for each in (picture, later))
        changed = np.abs(grey - later_grey) > CHANGED_LEVELS
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            outputs = model(**processor(picture, return_tensors="pt"))
        [found] = processor.post_process_object_detection(outputs, LEAST_CONFIDENCE)
        for confidence, label, box in zip(
            *(found[key].tolist() for key in ("scores", "labels", "boxes")), strict=True
        ):
            if name := CLASSES.get(model.config.id2label[label]):
                box = np.clip(box, 0, 0.999).tolist()
                yield float(time), name, confidence, box, float(part_of(changed, box).mean())
