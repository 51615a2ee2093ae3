import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import contextlib
import functools
import io
import json
import logging
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import hypothesis
import pytest
from scanning import Site, UnitTower, WideWords
from support import ROOT, Archive, NoRay, flags, write
from teacher_replies import KEY, teacher_server

from benchmarks.harness.colours import ColourTower, WordTower, score_plainly
from benchmarks.harness.footage import shots
from dualvad_ray.distributed.startup import loading_libraries

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["OMP_NUM_THREADS"] = "1"  # Tiny models gain nothing from more.
os.environ["DUALVAD_TEACHER_KEY"] = os.environ["DUALVAD_MODEL_KEY"] = KEY
os.environ.update(RAY_worker_niceness="0")  # Or the tests of the other process would starve Ray's workers.
os.environ.pop("RAY_ADDRESS", None)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with loading_libraries():
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a file's tests in one process, and all of `on_ray` too, since they share their fixtures."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("on_ray" if "on_ray" in item.path.parts else item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["DUALVAD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("DUALVAD_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public test files are not in DUALVAD_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def program():
    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("DUALVAD_TEST_STRICT") else pytest.skip)(
                f"{name} is not installed"
            )
        return path

    return find


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Give the folder of a tiny random model of a real class."""

    @functools.cache
    def folder(family="internvl", seed=0):
        from benchmarks.harness.random_models import save_tiny

        return save_tiny(family, tmp_path_factory.mktemp(family), seed)

    return folder


@pytest.fixture(scope="session")
def configure(tiny):
    """Give settings for the tiny InternVL: configure("fast", clips__stride=8)."""

    def settings(*configs, **overrides):
        values = {name.replace("__", "."): value for name, value in overrides.items()}
        screens = "scan" in configs or values.get("segments.scorer") == "screen"
        models = {"model.name": tiny()} | (
            {"screen.model": tiny("siglip"), "screen.video_model": tiny("xclip")} if screens else {}
        )
        return dualvad_ray.load_settings("cpu", *configs, overrides=models | values)

    return settings


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    shots(folder / "a.b #1=é.MP4", [100, 60, 90], seed=1)
    shots(folder / "day 1" / "gate.mp4", [70], seed=2)
    shots(folder / "day 2" / "gate.mp4", [40, 50], seed=3)
    return folder


@pytest.fixture(scope="session")
def qa(tmp_path_factory, footage):
    """A few records to fine-tune on."""
    asked = {
        "benchmark": "image",
        "type": "true_false",
        "question": "Safe?",
        "options": ["Yes", "No"],
        "answer": "No",
    }
    records = [
        asked | {"video": str(footage / day / "gate.mp4"), "split": split, "frames": [frame]}
        for day, split, count in (("day 1", "train", 7), ("day 2", "validation", 3))
        for frame in range(0, 9 * count, 9)
    ]
    return write(tmp_path_factory.mktemp("qa") / "mine.jsonl", "\n".join(map(json.dumps, records)))


@pytest.fixture(scope="module")
def no_ray():
    """Have `probe` and `build-qa` run their stages in the plain loop."""
    with (
        mock.patch("dualvad_ray.distributed.probe.RayExecutor", NoRay),
        mock.patch("dualvad_ray.distributed.qa.RayExecutor", NoRay),
    ):
        yield


@pytest.fixture(scope="session")
def training_in_this_process():
    """Give a context in which `train` runs one worker's loop and DeepSpeed here, in place of Ray Train."""
    import torch.distributed

    from dualvad_ray.training.loop import Trainer

    def fit(examples, folder, settings, pool, capacity):
        Trainer(examples, folder, settings).run(keep=lambda checkpoint: None, progress=lambda step: None)

    @contextlib.contextmanager
    def here():
        with (
            mock.patch.multiple("dualvad_ray.distributed.train", _fit=fit, connect=contextlib.nullcontext),
            mock.patch.dict("os.environ", LOCAL_RANK="0"),
        ):
            yield

    # DeepSpeed keeps the first process group that it sees, so all tests share one.
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield here
    torch.distributed.destroy_process_group()


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setattr("dualvad_ray.vlm.chat_endpoint.MODEL_RETRIES", 0)
    with teacher_server() as server:
        yield server


@pytest.fixture
def archive(tmp_path, configure):
    return Archive(tmp_path, configure)


@pytest.fixture
def site(tmp_path, configure, monkeypatch):
    return _site(tmp_path, configure, monkeypatch, ColourTower, WordTower)


@pytest.fixture
def wide_site(tmp_path, configure, monkeypatch):
    """Its embeddings leave a head something to learn."""
    return _site(tmp_path, configure, monkeypatch, UnitTower, WideWords)


def _site(folder, configure, monkeypatch, image_tower, text_tower):
    monkeypatch.setattr("dualvad_ray.models.encoder.ImageTower", image_tower)
    monkeypatch.setattr("dualvad_ray.models.encoder.TextTower", text_tower)
    score_plainly(monkeypatch)
    monkeypatch.setenv("DUALVAD_CACHE", str(folder / "cache"))
    return Site(folder, configure)


@pytest.fixture(scope="session")
def cli():
    """Run the program in this process. A traceback fails the test."""
    from dualvad_ray.cli import main

    def run(*arguments):
        out, err, log = io.StringIO(), io.StringIO(), logging.getLogger("dualvad_ray")
        with (
            mock.patch.object(sys, "argv", ["dualvad", *map(str, arguments)]),
            mock.patch.multiple(log, handlers=[], propagate=True),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as ended,
        ):
            main()
        return SimpleNamespace(code=ended.value.code, out=out.getvalue(), err=err.getvalue())

    return run


def _page_in(browser):
    """An error in the page, or a request to another machine, fails the test."""
    page, problems = browser.new_page(), []
    local = ("file:", "data:", "blob:", "http://127.0.0.1:")
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
    yield page
    browser.close()
    assert problems == []


def _chromium(playwright, program):
    flags = [
        "--disable-background-networking",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    return playwright.chromium.launch(executable_path=program("chromium"), args=flags)


def _firefox(playwright, program):
    """All but loopback goes to a proxy that is not there."""
    preferences = {"network.proxy.type": 1, "network.dns.disabled": True, "media.autoplay.default": 0}
    for scheme in ("http", "ssl"):
        preferences |= {f"network.proxy.{scheme}": "127.0.0.1", f"network.proxy.{scheme}_port": 9}
    preferences |= {"network.proxy.failover_direct": False, "network.proxy.allow_bypass": False}
    return playwright.firefox.launch(
        channel="moz-firefox", executable_path=program("firefox-esr"), firefox_user_prefs=preferences
    )


@pytest.fixture
def page(request, program):
    """A page in headless Chromium, or in the browser that a parameter or `DUALVAD_TEST_BROWSER` names."""
    from playwright.sync_api import expect, sync_playwright

    name = getattr(request, "param", os.environ.get("DUALVAD_TEST_BROWSER", "chromium"))
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield from _page_in({"chromium": _chromium, "firefox": _firefox}[name](playwright, program))


@pytest.fixture
def scan(site, cli, no_ray, tiny):
    """Run `dualvad scan` on the site. Only the first job on its run is told which models to use."""

    def run(*arguments):
        models = flags(model__name=tiny(), screen__model=tiny("siglip"), screen__video_model="null")
        return cli("scan", site.videos, "--out", site.out, *([] if site.out.exists() else models), *arguments)

    return run


@pytest.fixture
def no_waiting(monkeypatch):
    """Have `watch` take files and try receivers at once."""
    for name, value in {
        "finishing.WHOLE": 0,
        "folders.LISTING_SHARE": 1e9,
        "outbox.FIRST_WAIT": 0.02,
        "outbox.LONGEST_WAIT": 0.1,
        "watcher.BEHIND_SECONDS": 1e9,
    }.items():
        monkeypatch.setattr(f"dualvad_ray.watching.{name}", value)


@pytest.fixture
def guard(site, no_waiting):
    from watching import Guard

    return Guard(site)
