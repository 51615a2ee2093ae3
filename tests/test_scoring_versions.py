"""What becomes of a run when a release scores differently, or adds a column to a table."""

import json

import pyarrow.parquet as pq
import pytest
from reviewing import judged, mark, verdicts
from scanning import found
from support import flags, tables, write

from benchmarks.harness.colours import LIST, ColourTower
from dualvad_ray import DualVadError, Run, learn_from_verdicts
from dualvad_ray.evaluation.calibration import calibrate
from dualvad_ray.store.tables import SCHEMAS


@pytest.fixture
def upgraded(site, scan, monkeypatch):
    """A run with a verdict and a head, and a release that scores higher and cannot read its outputs."""
    site.record(0, "......ff")
    site.record(8, "ff......")
    site.record(100, "...www..")
    scan(*flags(**{name: json.dumps(value) for name, value in LIST.items()}))
    for event in judged(run := Run(site.out)):
        mark(run, event, verdict="real")
    learn_from_verdicts(run)
    monkeypatch.setattr("dualvad_ray.config.versions.SCAN_VERSION", 3)
    monkeypatch.setattr("dualvad_ray.scan.findings.MIDDLE_POINTS", 2.5)
    for file in site.out.rglob("screening*"):
        file.write_bytes(b"in a form that only the old release knows")
    return tables(Run(site.out))


def versions(site):
    return Run(site.out).videos["scoring_version"].to_pylist()


def of_the_old_footage(run):
    return [[row for row in rows if row["video"] < "gate_20260105_120148"] for rows in tables(run)]


def test_old_rows_stay_new_footage_gets_the_new_scoring_and_the_job_says_so_once(site, scan, upgraded):
    site.record(108, "..fff....")  # It follows an old file in its recording.
    result = scan()
    assert result.code == 0 and all(
        words in result.err for words in ("--rescore", "calibrate", "dualvad learn")
    )
    assert (of_the_old_footage(Run(site.out)), versions(site)) == (upgraded, [2, 2, 2, 3])
    assert verdicts(Run(site.out)) == ["real", "real", None]
    assert "marked as real" not in judged(Run(site.out))[-1]["reason"]
    assert "scores footage differently" not in scan().err


@pytest.mark.parametrize(
    "change", [["--set=events.threshold=0.99"], ["--look-for=a goat"], ["--set=timeline.sigma=40"]]
)
def test_no_setting_costs_old_footage_its_rows(site, scan, upgraded, change):
    ColourTower.embedded = 0
    assert scan(*change).code == 0
    assert (tables(Run(site.out)), Run(site.out).info["finished"], ColourTower.embedded) == (
        upgraded,
        True,
        0,
    )


def test_old_rows_follow_a_new_time_zone_a_new_name_and_the_loss_of_the_alarm_level(site, scan, upgraded):
    before = judged(Run(site.out))
    (site.videos / "gate_20260105_120140.mp4").rename(site.videos / "yard_20260105_120140.mp4")
    assert scan("--set=cameras.timezone=Asia/Tokyo", "--set=events.threshold=null").code == 0
    after = judged(Run(site.out))
    assert [(e["id"], e["camera"], e["start_time"].hour, e["verdict"]) for e in after] == [
        (before[0]["id"], "gate", 3, "real"),
        (before[1]["id"], "yard", 3, "real"),
    ]


def test_one_command_scores_the_old_footage_again(site, scan, upgraded, caplog):
    old_work, before = set((site.out / "_work").iterdir()), judged(Run(site.out))
    (site.videos / "gate_20260105_120140.mp4").unlink()
    with pytest.raises(DualVadError, match="--rescore"):
        learn_from_verdicts(site.out)
    assert "0 videos" in scan("--dry-run").out and "2 videos" in scan("--dry-run", "--rescore").out
    assert "cannot show what --rescore would find" in scan("--rescore", "--preview").err
    rescored = scan("--rescore")
    assert "added 2 videos" in rescored.out and "files found: gate_20260105_120140.mp4." in rescored.err
    fire, flood = judged(Run(site.out))
    assert (versions(site), flood) == ([3, 3, 2], before[1])  # Without its file, a video keeps its rows.
    assert (fire["id"], fire["verdict"]) == (before[0]["id"], "real") and fire["peak_score"] != before[0][
        "peak_score"
    ]
    assert len(old_work & set((site.out / "_work").iterdir())) == 1
    assert learn_from_verdicts(site.out)["cameras"] == [{"camera": "gate", "real": 1, "false_alarms": 0}]
    assert "verdicts on gate_20260105_120140.mp4 cannot be learnt from" in caplog.text


@pytest.mark.parametrize("gone", ["120000", "120008"])
def test_an_event_stays_whole_when_one_of_its_files_cannot_be_scored_again(site, scan, upgraded, gone):
    before = found(Run(site.out))
    (site.videos / f"gate_20260105_{gone}.mp4").unlink()
    assert scan("--rescore").code == 0
    assert (versions(site), sorted(found(Run(site.out)))[0]) == ([2, 2, 3], sorted(before)[0])


def test_forgetting_says_that_old_footage_keeps_what_was_learnt(site, cli, upgraded):
    assert "--rescore" in cli("learn", site.out, "--forget").err


def test_what_an_older_release_left_unfinished_is_scored_afresh(archive, monkeypatch):
    archive.add("a.mp4", "181")
    archive.add("b.mp4", "17171")
    archive.score(sources=archive.videos / "a.mp4")
    archive.interrupt("b.mp4", 32)
    monkeypatch.setattr("dualvad_ray.config.versions.PROBE_VERSION", 2)
    assert archive.score().videos["scoring_version"].to_pylist() == [1, 2]
    assert archive.probed == [("b.mp4", 16 * step) for step in range(5)]


def test_calibration_leaves_out_the_old_footage(site, scan, upgraded):
    site.record(1000, "." * 30 + "e" + "." * 29)
    scan()
    assert calibrate(Run(site.out), 120).hours == pytest.approx(1 / 60)


@pytest.mark.parametrize("threshold", [0.55, None])
def test_a_column_can_be_added_to_any_table(site, monkeypatch, threshold):
    site.record(0, "...fff..")
    before = tables(site.scan(events__threshold=threshold))
    # The run is given the form that it would have if each table's last column had come with this release.
    manifest = json.loads((site.out / "run.json").read_text())
    for shard in manifest["shards"]:
        for table, entry in shard["files"].items():
            rows = pq.read_table(file := site.out / table / entry[0])
            pq.write_table(rows.drop_columns(manifest["columns"][table][-1]), file)
            entry[1] = file.stat().st_size
    manifest["columns"] = {table: columns[:-1] for table, columns in manifest["columns"].items()}
    write(site.out / "run.json", json.dumps(manifest))

    def without_the_new_columns(rows):
        return [
            [list(row.values())[:-1] for row in table if row["video"].startswith("gate")] for table in rows
        ]

    assert without_the_new_columns(tables(Run(site.out))) == without_the_new_columns(before)
    site.record(0, "..www....", camera="yard")
    assert without_the_new_columns(tables(site.scan(events__threshold=threshold))) == without_the_new_columns(
        before
    )
    for table, schema in SCHEMAS.items():
        assert {tuple(pq.read_schema(file).names) for file in (site.out / table).iterdir()} == {
            tuple(schema.names)
        }
