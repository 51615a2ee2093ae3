"""A dry run's trial, on a clock that only the model's work moves."""

import json
from types import SimpleNamespace

import pytest
from support import flags

from benchmarks.harness.colours import ColourTower
from dualvad_ray.models.engine import Engine
from dualvad_ray.training.learner import Learner


@pytest.fixture
def clock(monkeypatch):
    """A clip takes 10 seconds, and so does an example."""
    state = SimpleNamespace(seconds=0, monotonic=lambda: state.seconds)
    for module in ("runs.trial", "training.dry_run"):
        monkeypatch.setattr(f"dualvad_ray.{module}.time", state)

    def slowed(kind, name, count):
        real = getattr(kind, name)

        def slow(self, first, *others):
            state.seconds += 10 * count(first)
            return real(self, first, *others)

        monkeypatch.setattr(kind, name, slow)

    slowed(Engine, "likelihoods", len)
    slowed(Learner, "forward", lambda example: 1)
    return state


def test_a_short_trial_gives_a_first_estimate_and_writes_nothing(archive, cli, tiny, clock):
    archive.add("a.mp4", "1234567" * 9)
    command = ("probe", archive.videos, "--out", archive.out, *flags(model__name=tiny()))
    assert "add --trial" in cli(*command, "--dry-run").err and not clock.seconds
    forecast = json.loads(cli(*command, "--trial", "--json").out)
    assert forecast["seconds"] == pytest.approx(630) and clock.seconds < 100 and not archive.out.exists()


def test_a_scans_trial_counts_the_encoders_time(site, scan, clock, monkeypatch):
    site.add("a.mp4", "..ff" * 20)
    embed = ColourTower.embed

    def slow(self, frames):
        clock.seconds += len(frames)
        return embed(self, frames)

    monkeypatch.setattr(ColourTower, "embed", slow)
    estimate = json.loads(scan("--trial", "--json").out)["seconds"]
    tried, clock.seconds = clock.seconds, 0
    scan()
    assert estimate == pytest.approx(clock.seconds, rel=0.3) and tried < clock.seconds / 2


def test_training_is_forecast(qa, cli, tiny, clock, tmp_path):
    command = ("train", qa, "--out", tmp_path / "out", *flags(model__name=tiny(), train__epochs=3))
    assert "7 examples to train on and 3 to validate on, in 12 steps" in cli(*command, "--dry-run").out
    assert "about 0:04:18" in cli(*command, "--trial").out  # 21 passes, and 12 of 4 seconds to validate
    assert not (tmp_path / "out").exists()
