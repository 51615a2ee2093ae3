"""Pair each annotated video with its scores, by name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dualvad_ray.choices import Protocol
from dualvad_ray.datasets.annotations import Annotations, Incident, Label
from dualvad_ray.errors import InputError
from dualvad_ray.evaluation.scores import PAPER_STRIDE, Scores, VideoScores, check_frames
from dualvad_ray.store.embeddings import VideoEmbeddings
from dualvad_ray.video.names import Names
from dualvad_ray.wording import some

XD_ABNORMAL_VIDEOS, XD_NORMAL_VIDEOS = 500, 300
SLOW_FPS = 15  # Scores with no times may be of footage as slow as this.


@dataclass(frozen=True)
class Case:
    """A video with both scores and ground truth."""

    name: str  # as the scores have it
    annotated_as: str
    scores: VideoScores
    frames: int
    incidents: list[Incident]
    category: str | None
    embeddings: VideoEmbeddings | None = None  # for VERA's retrieval

    @property
    def spans(self) -> list[tuple[int, int]]:
        return [(start, end) for start, end, _ in self.incidents]

    def is_abnormal(self, frames: np.ndarray) -> np.ndarray:
        return self.abnormal_before(frames + 1) > self.abnormal_before(frames)

    def abnormal_before(self, frames: np.ndarray) -> np.ndarray:
        """Count the abnormal frames before each of these. Events may overlap."""
        edges, counts = [0], [0]
        for start, end in sorted(self.spans):
            if end > (start := max(start, edges[-1])):
                edges += [start, end]
                counts += [counts[-1], counts[-1] + end - start]
        return np.interp(frames, edges, counts).round().astype(int)


@dataclass(frozen=True)
class Matched:
    """The videos that can be evaluated, and those that cannot."""

    cases: list[Case]
    left_out: dict[str, str]  # annotated videos without usable scores, and why
    unlabelled: list[str]  # scored videos that were not asked for


def match(
    scores: Scores,
    annotations: Annotations,
    listed: dict[str, int | None] | None,
    protocol: Protocol,
    allow_missing: bool,
    fps: float | None = None,
) -> Matched:
    """Find the scores of each listed or annotated video. Unless `allow_missing`, all must have some.

    `fps` places annotations in seconds on scores that have no times.
    """
    names = Names([*scores.videos, *scores.failed, *scores.waiting])
    wanted = _wanted(scores, names, annotations, listed)
    found = {name: names.find(name) for name in wanted}
    claims = defaultdict(list)
    for name, candidates in found.items():
        for candidate in candidates:
            claims[candidate].append(name)

    cases, left_out, loaded = [], {}, scores.load(claims.keys() - scores.failed.keys() - set(scores.waiting))
    for name, (label, listed_frames) in wanted.items():
        candidates = found[name]
        if all(candidate in scores.waiting for candidate in candidates):
            left_out[name] = "missing"
        elif len(candidates) > 1:
            left_out[name] = f"doubled ({' and '.join(candidates)})"
        elif len(claims[candidates[0]]) > 1:
            left_out[name] = f"doubled (the scores of {candidates[0]} fit several annotated videos)"
        elif candidates[0] in scores.failed:
            left_out[name] = f"failed ({scores.failed[candidates[0]]})"
        else:
            video = loaded[candidates[0]]
            frames, problem = _length(video, label, listed_frames, annotations.in_seconds)
            if problem:
                left_out[name] = problem
            else:
                incidents = annotations.incidents(
                    label, protocol, frames, _frame_times(video, annotations, fps)
                )
                cases.append(Case(candidates[0], name, video, frames, incidents, label.category))

    if left_out and not (allow_missing and cases):
        by_reason = defaultdict(list)
        for name, reason in left_out.items():
            kind, _, detail = reason.partition(" (")
            by_reason[kind].append(f"{name} ({detail}" if detail else name)
        reasons = "; ".join(f"{len(videos)} {kind}: {some(videos)}" for kind, videos in by_reason.items())
        advice = ". Use --allow-missing to go on without them" if cases else ""
        raise InputError(f"{len(left_out)} of {len(wanted)} videos cannot be evaluated. {reasons}{advice}")
    if listed is None and not allow_missing:
        _require_all_normal_videos(annotations, len(wanted))
    annotations.warn_if_seconds(
        (wanted[case.annotated_as][0], case.scores.seconds or case.frames / (fps or SLOW_FPS))
        for case in cases
    )
    check_frames(sum(case.frames for case in cases))
    # In one order whatever the files', so that resampling gives the same intervals.
    cases.sort(key=lambda case: case.annotated_as.casefold().rpartition("/")[2])
    return Matched(cases, left_out, [name for name in scores.videos if name not in claims])


def _require_all_normal_videos(annotations: Annotations, found: int) -> None:
    """XD-Violence's own file names only the abnormal videos, so the others can only be counted."""
    is_official = annotations.dataset == "xd_violence" and len(annotations.labels) == XD_ABNORMAL_VIDEOS
    if is_official and (normal := found - XD_ABNORMAL_VIDEOS) < XD_NORMAL_VIDEOS:
        raise InputError(
            f"only {normal} of XD-Violence's {XD_NORMAL_VIDEOS} normal test videos have scores. "
            "Use --allow-missing to go on without the others"
        )


def _wanted(
    scores: Scores, scored_names: Names, annotations: Annotations, listed: dict[str, int | None] | None
) -> dict[str, tuple[Label, int | None]]:
    """Return the listed videos, or else the annotated ones and the normal ones left implicit."""
    written = Names(annotations.labels)

    def label_of(video: str) -> Label | None:
        """A label whose path picks the scores of another video of this name is not this one's."""
        own = set(scored_names.find(video))
        found = [name for name in written.find(video) if not own or own & set(scored_names.find(name))]
        if len(found) > 1:
            raise InputError(f"{video} could be any of {', '.join(found)} in {annotations.file}")
        return (
            annotations.labels[found[0]] if found else Label() if annotations.normal_by_name(video) else None
        )

    if listed is not None:
        labels = {name: label_of(name) for name in listed}
        unknown = [name for name, label in labels.items() if label is None]
        if unknown and annotations.dataset != "custom":
            raise InputError(f"{annotations.file} does not annotate these listed videos: {some(unknown)}")
        return {name: (label or Label(), listed[name]) for name, label in labels.items()}

    wanted: dict[str, tuple[Label, int | None]] = {
        name: (label, None) for name, label in annotations.labels.items()
    }
    # The file names abnormal videos only.
    if all(label.is_abnormal for label in annotations.labels.values()):
        annotated = {name for label in annotations.labels for name in scored_names.find(label)}
        for name in (*scores.videos, *scores.failed):
            if name not in annotated and annotations.dataset == "custom":
                wanted[name] = (Label(), None)
            elif name not in annotated and annotations.normal_by_name(name):
                # By file name, so that a copy shows as doubled.
                wanted[name.rpartition("/")[2]] = (Label(), None)
    return wanted


def _length(video: VideoScores, label: Label, listed: int | None, in_seconds: bool) -> tuple[int, str]:
    """Return the frames to evaluate, and what is wrong if the scores cover another length."""
    covered = video.covered
    stated, tolerance = label.frames or listed, max(video.stride, PAPER_STRIDE)
    if stated and abs(stated - covered) > tolerance:
        return 0, f"of another length ({covered} frames scored, {stated} listed)"
    end = video.times[-1] if in_seconds and video.times is not None else covered + tolerance
    if late := [start for start, _ in label.intervals if start > end]:
        unit = "second" if in_seconds else "frame"
        return 0, f"of another length ({covered} frames scored, and an event starts at {unit} {late[0]:g})"
    return stated or covered, ""


def _frame_times(video: VideoScores, annotations: Annotations, fps: float | None) -> np.ndarray | None:
    """Return when each frame is shown, if the annotations are in seconds and that is known."""
    if not annotations.in_seconds:
        return None
    if video.times is None or video.frames is None:
        return np.arange(video.covered) / fps if fps else None
    return video.seconds_at(np.arange(video.frames))


def in_common(sides: Sequence[Matched], allow_missing: bool) -> list[Matched]:
    """Keep the videos that all sets of scores have, in one order, so that comparisons are paired."""
    first, *others = by_name = [{case.annotated_as: case for case in side.cases} for side in sides]
    # A normal video that the annotations leave implicit is spelled as each set of scores has it.
    our_names, spellings = Names(first), [{name: name for name in first}]
    for theirs in map(Names, others):
        found = {name: theirs.find(name) for name in first}
        spellings.append(
            {name: f[0] for name, f in found.items() if len(f) == 1 and our_names.find(f[0]) == [name]}
        )
    shared = [name for name in first if all(name in spelt for spelt in spellings)]
    kept = [[spelt[name] for name in shared] for spelt in spellings]
    lonely = sorted(
        {name for cases, names in zip(by_name, kept, strict=True) for name in cases.keys() - set(names)}
    )
    if not shared or (lonely and not allow_missing):
        raise InputError(f"the sets of scores cover different videos, such as {lonely[0]}")
    left_out = dict.fromkeys(lonely, "not in every set of scores")
    for side in reversed(sides):
        left_out |= side.left_out
    return [
        Matched([cases[name] for name in names], left_out, side.unlabelled)
        for side, cases, names in zip(sides, by_name, kept, strict=True)
    ]
