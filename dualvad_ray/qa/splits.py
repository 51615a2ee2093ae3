"""Which videos are for training, for validation and for testing."""

import hashlib
import logging
import re
from collections.abc import Collection, Mapping, Sequence

from dualvad_ray.config.schema import QASettings
from dualvad_ray.errors import InputError, counted, some
from dualvad_ray.io.annotations import Annotations, dataset_of
from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.names import Names, stem
from dualvad_ray.qa.records import Split

log = logging.getLogger(__name__)

# UCF-Crime's folder of normal test videos, and the names of MSAD's.
TEST_PATHS = re.compile(r"(^|/)(testing_normal_videos_anomaly/|msad_normal_testing)", re.IGNORECASE)


def split_videos(
    videos: Sequence[CatalogEntry],
    test_list: Sequence[str],
    earlier: Mapping[str, Split],
    settings: QASettings,
    official: Collection[str] = (),
) -> dict[str, Split]:
    """Give each video, by its first name, a split. Copies share one, and a video keeps its `earlier` one.

    Without a test list, a dataset's `official` test videos are held out, unless that leaves none to train on.
    """
    # Copies hold the same, or have the same name and size. Cameras that all write video.mp4 differ in size.
    first_copy: dict[str, str] = {}
    footage = {
        video.first_name: first_copy.setdefault(
            video.content or video.key, f"{stem(video.first_name)} {video.size}"
        )
        for video in videos
    }
    first_names = {video.name: video.first_name for video in videos}

    def draw(key: str) -> float:
        return int.from_bytes(hashlib.sha256(f"{settings.seed} {key}".encode()).digest()[:6]) / 2**48

    splits = {key: earlier[name] for name, key in footage.items() if name in earlier}
    splits.update((footage[first_names[name]], "test") for name in _listed(list(first_names), test_list))
    held_out = {footage[first_names[name]] for name in official} - splits.keys()
    if not test_list and {key for key in footage.values() if splits.get(key, "train") == "train"} - held_out:
        splits |= dict.fromkeys(held_out, "test")
    has_test_set = bool(test_list) or any(
        splits.get(footage[first_names[name]]) == "test" for name in official
    )
    free, limit = sorted(set(footage.values()) - splits.keys(), key=draw), 0.0
    shares: dict[Split, float] = {"test": 0 if has_test_set else settings.test_share}
    shares["validation"] = settings.validation_share
    for split, share in shares.items():
        limit += share
        # A small set still gets a video in each split, for as long as training keeps two.
        needs_one = split not in splits.values() and len(free) > 2
        count = max(sum(draw(key) < limit for key in free), needs_one) if share else 0
        splits |= dict.fromkeys(free[:count], split)
        free = free[count:]
    return {name: splits.get(key, "train") for name, key in footage.items()}


def official_test_videos(videos: Sequence[CatalogEntry], annotations: Annotations | None) -> set[str]:
    """Return the names of the videos that can be told to belong to a public dataset's test set."""
    found = {video.name for video in videos if TEST_PATHS.search(video.uri)}
    if annotations and annotations.dataset in ("ucf_crime", "xd_violence"):  # They annotate nothing else.
        names = Names(video.name for video in videos)
        found.update(name for written in annotations.labels for name in names.find(written))
    return found


def warn_of_test_videos(
    videos: Sequence[CatalogEntry], splits: Mapping[str, Split], official: Collection[str], has_list: bool
) -> None:
    """Say which of a dataset's test videos are held out, and warn if any are, or may be, learnt from."""
    learnt = {video.name for video in videos if splits[video.first_name] != "test"}
    advice = "Give --test-list the dataset's list of test videos, or figures on that set will be too high."
    if leaking := learnt.intersection(official):
        log.warning("OFFICIAL TEST VIDEOS ARE NOT HELD OUT: %s. %s", some(leaking), advice)
    elif not has_list and (public := [name for name in learnt if dataset_of([stem(name)]) != "custom"]):
        log.warning(
            "TEST VIDEOS MAY BE TRAINED ON: a public dataset's test set cannot be told by names like %s. %s",
            some(public, 2),
            advice,
        )
    if not has_list and (held_out := len(set(official) - learnt)):
        log.info("The test split holds %s.", counted(held_out, "official test video"))


def _listed(videos: list[str], test_list: Sequence[str]) -> list[str]:
    """Return the videos that the test list names. A name that fits several holds them all out."""
    names = Names(videos)
    for line in test_list:
        if not names.find(line) and names.find(re.split(r"[\s,;]", line)[0]):
            raise InputError(
                f"the test list should hold names alone, and has {line[:80]!r}: is it annotations?"
            )
    found = [name for line in test_list for name in names.find(line)]
    if test_list and not found:
        log.warning(
            "None of the test list's %d videos is among these, so there is no test split.", len(test_list)
        )
    return found
