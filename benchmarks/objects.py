"""Measure the rules `a person` and `a vehicle`, in the whole picture and in each quarter of it as a zone.

A case is six seconds of one video, for one object and one zone. The truth is model-labelled, by DETR. Cases
about which it is not sure either way are left out.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np

from benchmarks.accuracy import print_rows
from benchmarks.harness.alarm_figures import share
from benchmarks.harness.detected_objects import EVERY_SECONDS, FIRST_SECONDS, detections_in
from benchmarks.harness.development_set import development_videos
from benchmarks.harness.scanned_videos import scanned
from dualvad_ray.config.rules import OBJECTS, PERSON, Rule
from dualvad_ray.scan.regions import WHOLE_PICTURE, shared_area
from dualvad_ray.scan.rule_findings import RuleFindings
from dualvad_ray.timeline.scores import smooth_by_time

ZONES = [WHOLE_PICTURE, *((x, y, x + 0.5, y + 0.5) for x in (0, 0.5) for y in (0, 0.5))]
CASE_SECONDS = 6
SURE, MOVING, STIRRING = 0.9, 0.15, 0.03
LEAST_SIDE = 0.1  # An object is small if its box is neither as wide nor as high as this share of the picture.
# Every nth video whose name starts so is used. Smoke and flames move, and are neither of the two.
FOLDERS = {"normal": 1, "ucf_crime/test": 1, "mixed": 3, "mixed/fire": 1, "falls": 8}


class Case(NamedTuple):
    video: str
    object: str
    zone: tuple
    start: float
    truth: str  # there, small, absent, or other: absent, but the other object moves there
    score: float


def truth_of(detections, name, zone, start):
    def is_in(each):
        return each.confidence >= SURE and each.moving >= MOVING and shared_area(each.box, zone)[0] >= 0.8

    def frames_with(name, least_side=0):
        own = (each for each in near if each.name == name and start <= each.time < start + CASE_SECONDS)
        return len({e.time for e in own if is_in(e) and max(np.subtract(e.box[2:], e.box[:2])) >= least_side})

    near = [each for each in detections if -EVERY_SECONDS <= each.time - start < CASE_SECONDS + EVERY_SECONDS]
    if frames_with(name) >= 2:
        return "there" if frames_with(name, LEAST_SIDE) >= 2 else "small"
    # An alarm for a person who stands still is not false, but one for a parked car is.
    stirring = (each for each in near if each.name == name and (name == PERSON or each.moving >= STIRRING))
    if any(shared_area(each.box, zone)[0] > 0 for each in stirring):
        return None
    return "other" if any(frames_with(other) >= 2 for other in OBJECTS) else "absent"


def cases_of(video, detections, settings):
    findings = video.findings(settings)
    for name in OBJECTS:
        for zone in ZONES:
            rule = Rule(name=name, look_for=name, zone=() if zone == WHOLE_PICTURE else zone)
            raw = RuleFindings(findings, rule).scores[:, 0]
            scores = smooth_by_time(raw, findings.times, settings.timeline.sigma)
            for start in np.arange(
                0, min(findings.times[-1], FIRST_SECONDS) - CASE_SECONDS / 2, CASE_SECONDS
            ):
                if truth := truth_of(detections, name, zone, start):
                    within = (findings.times >= start) & (findings.times < start + CASE_SECONDS)
                    yield Case(video.known.name, name, zone, start, truth, scores[within].max())


def print_figures(title, cases, level):
    raised = defaultdict(list)
    for case in cases:
        where = "the picture" if case.zone == WHOLE_PICTURE else "a zone"
        raised[f"a {case.object} in {where}", case.truth].append(case.score >= level)
    columns = {
        "found": "there",
        "small ones": "small",
        "false, by the other": "other",
        "false, else": "absent",
    }
    rows = {
        row: {name: share(raised[row, truth]) for name, truth in columns.items()} for row, _ in sorted(raised)
    }
    print_rows(title, rows)


def chosen_videos(data):
    known = development_videos(data)
    names = ([n for n in known if n.startswith(folder)][::every] for folder, every in FOLDERS.items())
    return {name: known[name] for own in names for name in own}


def main(options):
    settings = dualvad_ray.load_settings("scan", reset="all")
    known = {
        n: video
        for n, video in chosen_videos(options.data).items()
        if video.is_set_aside == options.set_aside
    }
    cases = []
    for video in scanned(options.data / "videos", known, options.out, settings):
        detections = detections_in(
            options.data / "videos" / video.known.name, Path(f"{options.out}-detections")
        )
        cases += cases_of(video, detections, settings)
    which = "are set aside" if options.set_aside else "it was designed on"
    print_figures(f"On {len(known)} videos of the cameras that {which}:", cases, settings.events.threshold)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with videos/ and annotations/")
    parser.add_argument("--out", required=True, help="the run, which a second call reuses")
    parser.add_argument("--set-aside", action="store_true", help="measure the cameras that are set aside")
    main(parser.parse_args())
