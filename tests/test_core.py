from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression

from dualvad_ray.config.schema import ClipSettings
from dualvad_ray.evaluation.metrics import Counts, CountsByVideo
from dualvad_ray.probe import ordinal
from dualvad_ray.segments.segmentation import tile
from dualvad_ray.timeline import events
from dualvad_ray.timeline.scores import at_frames, smooth
from dualvad_ray.video.clips import ClipGrid
from dualvad_ray.video.stillness import changed_frames
from dualvad_ray.video.timing import Timing

shares = st.integers(0, 20).map(lambda n: n / 20)
lines = st.lists(shares, min_size=1, max_size=40).map(np.array)


@given(st.integers(1, 900), st.sampled_from([5, 24, 30]), st.integers(1, 40), st.integers(1, 12))
def test_clips_take_frames_from_one_grid_near_their_centre(frames, fps, stride, most):
    grid = ClipGrid(
        Timing(times=np.arange(frames) / fps, end=frames / fps), ClipSettings(stride=stride, frames=most)
    )
    assert list(grid.centres) == list(range(0, frames, stride))
    for clip in map(grid.clip, grid.centres[::7]):
        assert 1 <= len(clip.frames) <= most
        assert list(clip.frames) == sorted(set(clip.frames))
        assert all(
            f % stride == 0 and f < frames and abs(f - clip.centre) <= 5 * fps + stride for f in clip.frames
        )


def test_the_papers_clip_spans_its_window():
    clip = ClipGrid(Timing(times=np.arange(900) / 30, end=30), ClipSettings()).clip(448)
    assert (len(clip.frames), clip.frames[0], clip.frames[-1]) == (10, 304, 576)


@given(
    st.lists(st.tuples(st.integers(1, 100), shares), min_size=1, max_size=12, unique_by=lambda pair: pair[0])
)
def test_the_score_integrates_the_isotonic_profile(pairs):
    thresholds, preference = (np.array(side) for side in zip(*sorted(pairs), strict=True))
    expected = IsotonicRegression(increasing=False).fit_transform(thresholds, preference)
    assert ordinal.severity_profile(preference[None])[0] == pytest.approx(expected)
    score = ordinal.ordinal_score(preference[None], thresholds / 100)[0]
    assert score == pytest.approx(np.diff(thresholds, prepend=0) / 100 @ expected)


def test_preferences_and_the_two_baselines():
    assert ordinal.preferences(np.log([0.3]), np.log([0.1]))[0] == pytest.approx(0.75)
    assert ordinal.preferences(np.log([0.9]), np.log([0.1]), temperature=2)[0] == pytest.approx(0.75)
    digits = np.log([[0.1, *[1e-12] * 8, 0.3]])
    assert (ordinal.flat_score(digits)[0], ordinal.generated_score(digits)[0]) == pytest.approx((0.75, 1))


def test_smoothing_keeps_its_width_in_frames():
    for stride in (8, 16, 32):
        frames = np.arange(0, 6400, stride)
        weights = smooth((frames == 3200).astype(float), 160, stride)
        assert np.sqrt(weights @ (frames - 3200) ** 2) == pytest.approx(160, rel=0.01)
    assert at_frames(np.array([1, 2]), np.array([0, 3]), np.arange(7)).tolist() == [
        1,
        1,
        1,
        2,
        2,
        2,
        2,
    ]


@given(
    st.integers(1, 2000), st.lists(st.integers(0, 2000), max_size=30), st.integers(1, 50), st.integers(0, 200)
)
def test_segments_tile_the_video_within_their_bounds(frames, cuts, shortest, slack):
    longest = 2 * shortest - 1 + slack
    segments = tile(frames, cuts, shortest, longest)
    assert (segments[0][0], segments[-1][1]) == (0, frames)
    assert all(first[1] == second[0] for first, second in pairwise(segments))
    assert all(min(shortest, frames) <= end - start <= longest for start, end in segments)


def test_a_slow_change_adds_up():
    fading = ((n, np.full((2, 2), 200 - 3 * n, np.uint8)) for n in range(10))
    assert changed_frames(fading, 8) == [0, 3, 6, 9]


@given(st.lists(lines, min_size=1, max_size=6), st.integers(0, 5))
def test_a_calibrated_threshold_is_the_lowest_at_and_above_which_the_count_is_met(timelines, allowed):
    scores = np.concatenate(timelines)

    def alarms(level):
        return sum(len(events.alarms(line, level)) for line in timelines)

    def is_met(level):
        return alarms(level) <= allowed and (scores >= level).mean() <= events.MAX_ALARM_SHARE

    threshold, raised = events.alarm_threshold(timelines, len(scores), allowed)
    assert raised == alarms(threshold)
    assert all(map(is_met, {threshold, *scores[scores > threshold]}))
    just_below = np.nextafter(threshold, -np.inf)
    assert just_below in scores
    assert not is_met(just_below)


def peaks(scores):
    return events.peaks(np.array(scores, float), np.arange(len(scores)) / 2)


def test_a_peak_spans_the_upper_half_of_its_rise_and_takes_in_its_ripples():
    assert peaks([1, 1, 4, 9, 6, 7, 2, 1, 3, 1]) == [(3, 6, 3, 6), (8, 9, 8, 9)]
    assert peaks([9, 6, 1, 1]) == [(0, 2, 0, 4)]
    assert peaks([5, 5, 5]) == []


@given(lines)
def test_peaks_lie_apart_and_include_the_highest(scores):
    found = peaks(scores)
    assert all(start <= peak < end <= len(scores) for start, end, peak, _ in found)
    assert all(first.end <= second.start for first, second in pairwise(found))
    assert max((scores[p.peak] for p in found), default=scores.min()) == scores.max()


@given(lines, lines)
def test_later_footage_changes_no_peak_that_has_ended(scores, later):
    ended = [peak for peak in peaks(scores) if peak.rests_on < len(scores)]
    assert peaks(np.append(scores, later))[: len(ended)] == ended


@given(st.lists(st.tuples(shares, st.booleans()), min_size=2, max_size=60))
def test_metrics_equal_scikit_learns(pairs):
    scores, labels = (np.array(side) for side in zip(*pairs, strict=True))
    assume(0 < labels.sum() < len(labels))
    counts, (precision, recall, _) = (
        Counts.of(scores, labels, ~labels),
        metrics.precision_recall_curve(labels, scores),
    )
    assert counts.auc() == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert counts.average_precision() == pytest.approx(metrics.average_precision_score(labels, scores))
    assert counts.trapezoid_pr_area() == pytest.approx(metrics.auc(recall, precision))
    assert counts.best_f1() == pytest.approx(max(metrics.f1_score(labels, scores >= s) for s in set(scores)))


def test_resampling_weighs_whole_videos():
    random = np.random.default_rng(0)
    scores, labels, video = random.random(90), random.random(90) < 0.4, np.repeat([0, 1, 2], 30)
    weights = np.array([2.0, 0, 1])
    found = CountsByVideo(scores, labels, ~labels, video, 3).weighted(weights[None]).auc()[0]
    assert found == pytest.approx(metrics.roc_auc_score(labels, scores, sample_weight=weights[video]))
