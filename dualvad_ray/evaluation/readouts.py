"""Other ways to read a run's stored likelihoods. Most of Probe-VAD's comparisons need no more than that."""

from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise
from typing import Self, get_args

import numpy as np
from pydantic import PositiveInt, model_validator

from dualvad_ray.choices import DigitScorer
from dualvad_ray.config.fields import Section
from dualvad_ray.config.schema import ProbeSettings
from dualvad_ray.errors import InputError
from dualvad_ray.evaluation.scores import Scores, VideoScores, run_scores
from dualvad_ray.probe.ordinal import clip_preferences, clip_scores, ordinal_score, severity_profile
from dualvad_ray.store.run import Run
from dualvad_ray.timeline.scores import fill


class Readout(Section):
    """What stands for a clip's score. With nothing set, that is the run's own."""

    thresholds: tuple[float, ...] | None = None  # the ordinal score over only these
    at: float | None = None  # the profile at this threshold
    drop_after: float | None = None  # how far the profile falls from this threshold to the next
    scorer: DigitScorer | None = None  # Both read the likelihoods of the same digits.
    every: PositiveInt = 1  # Only every so-manyth clip counts, and the others are interpolated.

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        if sum(each is not None for each in (self.thresholds, self.at, self.drop_after, self.scorer)) > 1:
            raise ValueError("give only one of thresholds, at, drop_after and scorer")
        if any(low >= high for low, high in pairwise(self.thresholds or ())):
            raise ValueError("thresholds must rise")
        return self

    def check(self, settings: ProbeSettings) -> None:
        """Refuse settings whose run would not store what this reads."""
        if self.scorer and settings.scorer not in get_args(DigitScorer):
            raise InputError(f"the {self.scorer} score is read from digits, so it needs probe.scorer=flat")
        for threshold in (*(self.thresholds or ()), self.at, self.drop_after):
            if threshold is not None and (
                settings.scorer != "ordinal" or threshold not in settings.thresholds
            ):
                raise InputError(f"this needs the ordinal scorer with {threshold:g} among probe.thresholds")


class StoredClips:
    """The likelihoods of some of a run's videos."""

    def __init__(self, run: Run, names: Collection[str]) -> None:
        self.settings = run.settings.probe
        self.clips = {name: rows.sort_by("frame") for name, rows in run.each_video("clips", videos=names)}
        self.source_clips = {}
        self._profiles: dict[str, np.ndarray] = {}
        for name, steps in run.each_video("timeline", ["clip"], names):
            if (
                name not in self.clips
                or not np.isin(steps["clip"].drop_null(), self.clips[name]["frame"]).all()
            ):
                raise InputError(
                    f"this goes by each file's own clips, and {name} shares some with its neighbours"
                )
            self.source_clips[name] = steps["clip"].fill_null(-1).to_numpy()

    def read(self, name: str, scores: VideoScores, readout: Readout) -> VideoScores:
        """Return a video's scores as the readout has them."""
        source_clip = self.source_clips[name]
        source_clip = np.where(np.arange(len(source_clip)) % readout.every, -1, source_clip)
        raw = fill(source_clip, self.clips[name]["frame"].to_numpy(), self._values(name, readout))
        return replace(scores, raw=raw, smoothed=None)

    def _values(self, name: str, readout: Readout) -> np.ndarray:
        clips, settings, place = self.clips[name], self.settings, self.settings.thresholds.index
        if readout.thresholds:
            return ordinal_score(
                clip_preferences(clips, settings)[:, list(map(place, readout.thresholds))], readout.thresholds
            )
        if readout.at is not None:
            return self._profile(name)[:, place(readout.at)]
        if readout.drop_after is not None:
            return -np.diff(self._profile(name), append=0)[:, place(readout.drop_after)]
        return clip_scores(clips, settings.model_copy(update={"scorer": readout.scorer or settings.scorer}))

    def _profile(self, name: str) -> np.ndarray:
        if name not in self._profiles:
            self._profiles[name] = severity_profile(clip_preferences(self.clips[name], self.settings))
        return self._profiles[name]


def read_as(run: Run, readout: Readout) -> Scores:
    """Return a run's scores as the readout has them."""
    readout.check(run.settings.probe)
    scores = run_scores(run)

    def load(names: Collection[str]) -> dict[str, VideoScores]:
        clips = StoredClips(run, names)
        return {name: clips.read(name, video, readout) for name, video in scores.load(names).items()}

    return scores if readout == Readout() else replace(scores, load=load)
