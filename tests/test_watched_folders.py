"""How `watch` finds the finished files in a folder."""

import errno
import os
import time
from types import SimpleNamespace

import pytest
from recorder_files import ffmpeg
from support import write

from benchmarks.harness.footage import shots
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.storage import Location
from dualvad_ray.watching import finishing, folders


class Folder:
    """A watched folder, with a clock that moves only when it is told to."""

    def __init__(self, path, monkeypatch):
        self.now = time.time()
        monkeypatch.setattr(folders, "time", SimpleNamespace(time=lambda: self.now))
        self.watch = folders.FolderWatch(Location.of(path), Location.of(path / "run"), CameraSettings())
        self.old = [file.name for file, _ in self.watch.first_look()]

    def after(self, seconds):
        """Look now and again later, and return the names of the files that are taken."""
        taken = self.watch.look()
        self.now += seconds
        return sorted(file.name for file, _ in taken + self.watch.look())


@pytest.mark.parametrize("options", ["", "-movflags faststart"])
def test_an_mp4_is_taken_once_it_is_whole(tmp_path, monkeypatch, program, options):
    ffmpeg(
        program, "-i", shots(tmp_path / ".a.mp4", [40]), "-c", "copy", *options.split(), tmp_path / ".b.mp4"
    )
    data, folder = (tmp_path / ".b.mp4").read_bytes(), Folder(tmp_path, monkeypatch)
    for size in (0, 20, len(data) // 2, len(data) - 1):
        (tmp_path / "a.mp4").write_bytes(data[:size])
        assert folder.after(100) == []
    (tmp_path / "a.mp4").write_bytes(data)
    assert (folder.after(1), folder.after(1000)) == (["a.mp4"], [])
    (tmp_path / "cut.mp4").write_bytes(data[:100])
    assert folder.after(finishing.CUT_OFF + 1) == ["cut.mp4"]


def test_another_file_is_taken_when_it_is_closed_and_followed_or_long_quiet(tmp_path, monkeypatch):
    folder = Folder(tmp_path, monkeypatch)
    write(tmp_path / "2026-01-05/21/gate/30.00.ts", "some footage")
    write(tmp_path / "run/recordings/a.ts", "some footage")
    (tmp_path / "2026-01-05/loop").symlink_to(tmp_path)
    assert folder.after(10) == []
    time.sleep(0.02)
    write(tmp_path / "2026-01-05/21/yard/30.05.ts", "another camera")
    assert folder.after(5) == []
    write(tmp_path / "2026-01-05/22/gate/00.00.ts", "some footage")
    assert folder.after(5) == ["2026-01-05/21/gate/30.00.ts"]
    with open(tmp_path / "2026-01-05/22/gate/00.00.ts", "a") as still_open:
        can_tell = os.major(os.fstat(still_open.fileno()).st_dev) != 0
        assert len(folder.after(100)) == 2 - can_tell
    assert len(folder.after(1)) == can_tell


def test_a_look_does_not_grow_with_the_archive_and_still_finds_a_file_in_an_old_folder(tmp_path, monkeypatch):
    for hour in range(400):
        write(tmp_path / f"day {hour // 24}/{hour}/a.ts", "some footage")
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, time.time() - 86_400))
    folder, looked_at, stat = Folder(tmp_path, monkeypatch), [], os.stat
    assert len(folder.after(1000)) == 400
    folder.after(1000)
    monkeypatch.setattr(folders.os, "stat", lambda path, **more: looked_at.append(path) or stat(path, **more))
    folder.watch.look()
    assert len(looked_at) <= folders.OTHER_FOLDERS + 3
    write(tmp_path / "day 0/3/late.ts", "some footage")
    assert "day 0/3/late.ts" in [name for _ in range(4) for name in folder.after(100)]


def test_a_passing_fault_loses_no_file_and_one_that_is_rewritten_is_found(tmp_path, monkeypatch):
    folder, stat = Folder(tmp_path, monkeypatch), os.stat
    write(tmp_path / "a.ts", "some footage")

    def stale(path, **more):
        if str(path).endswith("a.ts"):
            raise OSError(errno.ESTALE, "Stale file handle")
        return stat(path, **more)

    for _ in range(2):  # when it is listed, and when it is followed
        monkeypatch.setattr(folders.os, "stat", stale)
        assert folder.after(5) == []
        monkeypatch.setattr(folders.os, "stat", stat)
        assert folder.after(0) == []
    assert (folder.after(40), folder.after(200), folder.after(400)) == (["a.ts"], [], [])
    write(tmp_path / "a.ts", "other footage")
    os.utime(tmp_path / "a.ts", (folder.now, folder.now))
    assert folder.after(400) + folder.after(40) == ["a.ts"]
