"""Which videos are for training, for validation and for testing."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from dualvad_ray.choices import Split
from dualvad_ray.config.schema import QASettings
from dualvad_ray.errors import InputError
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.video.names import Names, stem

Groups = dict[str, list[str]]  # videos that must share a split, each by the key that its copies have too
MOST_HELD_OUT = 0.5  # Cameras are kept whole only as far as that holds out no more than this share.


def split_videos(
    videos: Sequence[CatalogEntry],
    test_list: Sequence[str],
    earlier: Mapping[str, Split],
    settings: QASettings,
    official: Collection[str] = (),
    cameras: Mapping[str, str | None] | None = None,
) -> dict[str, Split]:
    """Give each video, by its id, a split. A video keeps its `earlier` one, and copies share one.

    So do the videos of one camera, which `cameras` gives by their ids. The test list overrules an earlier
    split. A dataset's `official` test videos do not, as they are a guess.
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
    splits = {key: earlier[name] for name, key in footage.items() if name in earlier}
    splits.update((footage[video_ids[name]], "test") for name in _listed(list(video_ids), test_list))
    for name in official:
        splits.setdefault(footage[video_ids[name]], "test")

    camera_of = {footage[name]: camera for name, camera in (cameras or {}).items() if camera}
    groups = _free_groups(set(footage.values()), camera_of, splits, is_new=not earlier)
    shares: dict[Split, float] = {"test": 0 if test_list or official else settings.test_share}
    shares["validation"] = settings.validation_share
    _deal(groups, shares, settings.seed, splits)
    return {name: splits.get(key, "train") for name, key in footage.items()}


def cameras_in_several_splits(splits: Mapping[str, Split], cameras: Mapping[str, str | None]) -> set[str]:
    pairs = {(camera, splits[name]) for name, camera in cameras.items() if camera}
    return {camera for camera, count in Counter(camera for camera, _ in pairs).items() if count > 1}


def _free_groups(
    keys: set[str], camera_of: Mapping[str, str], splits: dict[str, Split], is_new: bool
) -> Groups:
    """Give a new video the split of its camera's others, and return those that are left, by camera.

    A video stands alone if its camera is not known, is the only one, or is in several splits already.
    """
    by_camera: Groups = defaultdict(list)
    for key in sorted(keys):
        by_camera[f"camera {camera_of[key]}" if key in camera_of else key].append(key)
    taken = {name: {splits[key] for key in own if key in splits} for name, own in by_camera.items()}
    # A test list with videos of most cameras would otherwise leave too little to train on.
    in_test = sum(len(by_camera[name]) for name, own in taken.items() if "test" in own)
    can_keep_together = len(by_camera) > 1 and not (is_new and in_test > MOST_HELD_OUT * len(keys))
    free: Groups = {}
    for name, own in by_camera.items():
        if not can_keep_together or len(taken[name]) > 1:
            free |= {key: [key] for key in own if key not in splits}
        elif taken[name]:
            splits |= dict.fromkeys(own, *taken[name])
        else:
            free[name] = own
    return free


def _deal(groups: Groups, shares: Mapping[Split, float], seed: int, splits: dict[str, Split]) -> None:
    """Give each held-out split its share of the groups. A draw rests on the name, and not on the others."""

    def draw(name: str) -> float:
        return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:6]) / 2**48

    free, limit = sorted(groups, key=draw), 0.0
    total = len(splits) + sum(map(len, groups.values()))
    for split, share in shares.items():
        limit += share
        held_out = sum(own != "train" for own in splits.values())
        room, drawn = max(MOST_HELD_OUT, limit) * total - held_out, []
        for name in (name for name in free if share and draw(name) < limit):
            if len(groups[name]) <= max(room, 1):  # A camera with most of the footage is trained on.
                drawn.append(name)
                room -= len(groups[name])
        # A small set still gets a group in each split, for as long as training keeps two videos.
        if share and not drawn and split not in splits.values():
            sizes = sorted((len(groups[name]), draw(name), name) for name in free)
            left = sum(size for size, _, _ in sizes[1:])
            drawn = [sizes[0][2]] if left >= 2 else []
        splits |= {key: split for name in drawn for key in groups[name]}
        free = sorted(set(free).difference(drawn), key=draw)


def _listed(videos: list[str], test_list: Sequence[str]) -> list[str]:
    """Return the videos that the test list names. A name that fits several holds them all out."""
    names = Names(videos)
    for line in test_list:
        if not names.find(line) and names.find(re.split(r"[\s,;]", line)[0]):
            raise InputError(
                f"the test list should hold names alone, and has {line[:80]!r}: is it annotations?"
            )
    return [name for line in test_list for name in names.find(line)]
