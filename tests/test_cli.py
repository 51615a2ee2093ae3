import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import FIXTURES, ROOT, flags, write

from dualvad_ray import __version__, errors, load_settings
from dualvad_ray.cli.commands import GROUPS, name_of


@pytest.mark.parametrize("job", sorted((ROOT / "jobs").glob("*.py")), ids=lambda job: job.stem)
def test_help_loads_nothing_heavy(job):
    script = [sys.executable, "-X", "importtime", job, "--help"]
    result = subprocess.run(script, check=True, capture_output=True, text=True)
    assert "--config" in result.stdout
    assert not {"torch", "ray", "numpy"} & {
        line.rpartition("|")[2].strip() for line in result.stderr.splitlines()
    }


def test_a_dry_run_counts_and_writes_nothing(cli, footage, tmp_path):
    result = cli("probe", footage, f"--out={tmp_path / 'run'}", "--dry-run", "--set=model.name=not/needed")
    assert (result.code, result.out) == (0, "3 videos, 0.014 hours, 27 clips\n")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("probe {tmp}/absent --out={tmp}/run", "not a file or folder"),
        ("probe {tmp} --out={tmp}/run", "no videos found"),
        ("probe https://example.invalid/v.mp4 --out={tmp}/run", "only local paths"),
        ("probe {videos} --out={tmp}/file.txt", "is a file"),
        ("probe {videos} --out={tmp}/runtime_resources/working_dir_files/run", "temporary folder"),
        ("probe {videos} --out={tmp}/run --config=quick", "neither a preset"),
        ("probe {videos} --out={tmp}/run --set=pools.probe.cpus=999", "needs 999 CPUs"),
        ("probe {videos} --out={tmp}/run --set=pools.probe.gpus=99", "needs 99 GPUs"),
        ("probe {videos} --out={tmp}/run --set=model.name={tmp}/absent/model", "cannot get"),
        ("probe {videos} --out={tmp}/run --set=model.adapter={tmp}", "not an adapter"),
        ("evaluate {tmp}/absent.csv --annotations={tmp}/file.txt", "no such file"),
        ("evaluate {videos} --annotations={tmp}/file.txt", "holds no run"),
        ("report {tmp}", "not a run"),
        ("export {tmp}/file.txt --format=csv --out={tmp}/e.csv", "not a run"),
        ("train {tmp} --out={tmp}/tuned", "no QA records"),
        ("train {tmp}/file.txt --out={tmp}/tuned", "line 1"),
        ("score-qa {tmp}/absent", "no such file"),
        ("serve --host=0.0.0.0", "API key"),
        ("probe {tmp}/caf\udce9 --out={tmp}/run", "not UTF-8"),
        ("probe {videos} --out={tmp}/caf\udce9", "not UTF-8"),
        ("report {tmp}/caf\udce9", "not UTF-8"),
        ("score-qa {tmp}/a\0b", "not UTF-8"),
    ],
)
def test_a_mistake_gets_one_line_and_starts_nothing(cli, tmp_path, footage, tiny, arguments, message):
    write(tmp_path / "file.txt", "words")
    command, *rest = (part.format(tmp=tmp_path, videos=footage) for part in arguments.split())
    settings = [] if command in ("report", "export") else ["--config=cpu", *flags(model__name=tiny())]
    result = cli(command, *settings, *rest)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err


def test_a_listed_name_that_is_not_utf8_is_named(cli, tmp_path):
    write(tmp_path / "caf\udce9.json", "{}")
    result = cli("evaluate", tmp_path, f"--annotations={tmp_path}/a.csv")
    assert result.code == 2
    assert r"caf\xe9.json' is not UTF-8" in result.err


def test_the_version_is_printed(cli):
    result = cli("--version")
    assert (result.code, result.out) == (0, f"dualvad-ray {__version__}\n")


def test_a_missing_extra_says_what_to_install(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    assert 'pip install ".[train]"' in cli("train", tmp_path, "--out=x", "--config=cpu").err
    assert 'pip install "dualvad-ray[serve]"' in cli("serve", "--config=cpu").err


def test_a_dry_run_knows_a_model_that_is_named_by_a_relative_path(archive, cli, tiny, monkeypatch):
    archive.add("a.mp4", "11")
    archive.score()
    monkeypatch.chdir(Path(tiny()).parent)
    settings = flags(model__name=Path(tiny()).name, timeline__sigma=0, job__unit_clips=2)
    result = cli("probe", archive.videos, f"--out={archive.out}", "--config=cpu", *settings, "--dry-run")
    assert (result.code, result.out.splitlines()[:1]) == (0, ["0 videos, 0.000 hours, 0 clips"])


@pytest.mark.parametrize("command", [name_of(command) for group in GROUPS.values() for command in group])
def test_each_command_is_listed_under_its_purpose_and_has_an_example(cli, command):
    assert re.search(rf"\n  {command} +[A-Z][^\n]*\.\n", cli("--help").out)
    assert f"Example:\n    dualvad {command}" in cli(command, "--help").out


def test_a_scan_that_finds_nothing_names_its_near_miss(site, cli, no_ray, tiny):
    site.add("calm.mp4", "....")
    site.add("embers.mp4", "..ee")
    best = max(site.scan(events__threshold=0.99).videos["score"].to_pylist())
    config = write(site.out.parent / "same.yaml", cli("settings", site.out).out)
    printed = cli("scan", site.videos, f"--out={site.out}", "--config=cpu", f"--config={config}").out
    assert f"alarm level of 0.99. The highest score is {best:.3f}, in embers.mp4." in printed


def test_the_changed_settings_of_a_scan_leave_out_the_built_in_list(cli, tmp_path):
    printed = cli("settings", "--config=cpu", "--config=scan", "--changed").out
    assert ("incidents" in printed, "calm" in printed) == (False, False)
    assert load_settings("cpu", write(tmp_path / "c.yaml", printed)) == load_settings("cpu", "scan")


def test_sigterm_ends_any_command_as_ctrl_c_does_and_leaves_no_draft(cli, tmp_path, monkeypatch):
    run, before = shutil.copytree(FIXTURES / "v2/run", tmp_path / "run"), signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    assert cli("report", run).code == 130
    assert (list(run.rglob("*.tmp")), signal.getsignal(signal.SIGTERM)) == ([], before)
