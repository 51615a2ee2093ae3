"""Take videos out of a run. Their files are never touched."""

import logging
import os
from collections.abc import Iterable

from dualvad_ray.datasets.lists import read_list
from dualvad_ray.errors import InputError
from dualvad_ray.runs.missing_files import missing_among
from dualvad_ray.runs.publish import republishing
from dualvad_ray.storage import Where
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.verdicts.verdicts import Verdicts
from dualvad_ray.video.names import Names, names_another_file
from dualvad_ray.wording import counted, some

log = logging.getLogger(__name__)


def drop_videos(
    run: Where, videos: str | Iterable[str] = (), *, only: Where | None = None, missing: bool = False
) -> list[str]:
    """Delete some videos' rows, events and stored work from a run, and return their names.

    `videos` are names or folders as the `video` or `uri` column has them, and `only` is a list file.
    `missing` chooses the videos whose files were deleted and that have no verdict. If any name fits no video,
    or two, none is dropped.
    """
    written = list(map(os.fspath, [videos] if isinstance(videos, str | os.PathLike) else videos))
    listed = list(read_list(only)) if only else []
    if not (written or listed or missing):
        raise InputError("say which videos to drop: give names or folders, --list or --missing")
    with republishing(Run(run).folder) as opened:
        known = {video.name: video for video in opened.catalog.current().values()}
        chosen = _named(written, known) | _listed(listed, known)
        marked = Verdicts(RunFiles(Run(opened.folder))).by_video().keys()
        if lost := chosen & marked:
            log.warning("These videos have verdicts, which `dualvad learn` can no longer use: %s", some(lost))
        gone = _deleted(list(known.values())) - chosen if missing else set()
        if spared := gone & marked:
            log.warning(
                "These videos are gone, but stay for their verdicts unless you name them: %s", some(spared)
            )
        chosen |= gone - spared
        opened.remove([known[name] for name in chosen])
    return sorted(chosen)


def _named(written: list[str], known: dict[str, CatalogEntry]) -> set[str]:
    """Return the videos that these names and folders stand for. Nothing is guessed."""
    chosen = set()
    for name in written:
        folder = name.replace("\\", "/").rstrip("/") + "/"
        if name in known:
            chosen.add(name)
        elif inside := [
            v.name
            for v in known.values()
            if v.name.startswith(folder) or v.uri.startswith(folder) or v.uri == name
        ]:
            chosen.update(inside)
        else:
            alike = Names(known).find(name)
            hint = f" Did you mean {some(alike)}?" if alike else ""
            raise InputError(f"the run has no video or folder {name}, so nothing was dropped.{hint}")
    return chosen


def _listed(listed: list[str], known: dict[str, CatalogEntry]) -> set[str]:
    """Return the videos that a list file's names pick, as they would for `probe --list`."""
    names, chosen = Names(known if listed else ()), set()
    for name in listed:
        fitting = [found for found in names.find(name) if not names_another_file(name, known[found].uri)]
        if len(fitting) > 1:
            raise InputError(f"{name} could be any of {some(fitting)}: write it as the run has it")
        if not fitting:
            raise InputError(f"the run has no video {name}, so nothing was dropped")
        chosen.update(fitting)
    return chosen


def _deleted(videos: list[CatalogEntry]) -> set[str]:
    """Return the videos whose files are gone from a folder that is still in use."""
    deleted, away = missing_among(videos)
    if videos and len(deleted) + sum(map(len, away.values())) == len(videos):
        raise InputError("every file of the run is missing, so nothing was dropped: is its disk mounted?")
    for folder, names in sorted(away.items()):
        log.warning(
            "%s is gone or holds no video, as if its disk were not mounted, so the run keeps its %s. "
            "If they are deleted for good, name that folder to `dualvad drop`.",
            folder,
            counted(len(names), "video"),
        )
    return deleted
