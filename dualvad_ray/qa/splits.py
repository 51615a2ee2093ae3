"""Which videos are for training, for validation and for testing."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence

from dualvad_ray.choices import Split
from dualvad_ray.config.schema import QASettings
from dualvad_ray.errors import InputError
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.video.names import Names, stem


def split_videos(
    videos: Sequence[CatalogEntry],
    test_list: Sequence[str],
    earlier: Mapping[str, Split],
    settings: QASettings,
    official: Collection[str] = (),
) -> dict[str, Split]:
    """Give each video, by its id, a split. Copies share one, and a video keeps its `earlier` one.

    The test list overrules an earlier split. A dataset's `official` test videos do not, as they are a guess.
    """
    # Copies hold the same, or have the same name and size. Cameras that all write video.mp4 differ in size.
    first_copy: dict[str, str] = {}
    footage = {
        video.video_id: first_copy.setdefault(
            video.content or video.key, f"{stem(video.video_id)} {video.size}"
        )
        for video in videos
    }
    video_ids = {video.name: video.video_id for video in videos}

    def draw(key: str) -> float:
        return int.from_bytes(hashlib.sha256(f"{settings.seed} {key}".encode()).digest()[:6]) / 2**48

    splits = {key: earlier[name] for name, key in footage.items() if name in earlier}
    splits.update((footage[video_ids[name]], "test") for name in _listed(list(video_ids), test_list))
    for name in official:
        splits.setdefault(footage[video_ids[name]], "test")
    free, limit = sorted(set(footage.values()) - splits.keys(), key=draw), 0.0
    shares: dict[Split, float] = {"test": 0 if test_list or official else settings.test_share}
    shares["validation"] = settings.validation_share
    for split, share in shares.items():
        limit += share
        # A small set still gets a video in each split, for as long as training keeps two.
        needs_one = split not in splits.values() and len(free) > 2
        count = max(sum(draw(key) < limit for key in free), needs_one) if share else 0
        splits |= dict.fromkeys(free[:count], split)
        free = free[count:]
    return {name: splits.get(key, "train") for name, key in footage.items()}


def _listed(videos: list[str], test_list: Sequence[str]) -> list[str]:
    """Return the videos that the test list names. A name that fits several holds them all out."""
    names = Names(videos)
    for line in test_list:
        if not names.find(line) and names.find(re.split(r"[\s,;]", line)[0]):
            raise InputError(
                f"the test list should hold names alone, and has {line[:80]!r}: is it annotations?"
            )
    return [name for line in test_list for name in names.find(line)]
