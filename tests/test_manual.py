"""The README and docs/: their commands run, and what they say of links, settings and messages is true."""

import ast
import contextlib
import re
import typing
from pathlib import Path
from unittest import mock

import manual
import pytest
import typer
from PIL import Image
from reviewing import mark
from scanning import UnitTower, WideWords
from serving import api_of, served
from support import ROOT, write

import dualvad_ray
from benchmarks.harness.colours import film, score_plainly
from dualvad_ray import Settings, load_settings
from dualvad_ray.cli import app
from dualvad_ray.cli.commands import GROUPS, name_of
from dualvad_ray.config import flatten
from dualvad_ray.config.loading import defaults
from dualvad_ray.serving.service import Service
from dualvad_ray.store.tables import SCHEMAS

DOCS = ROOT / "docs"
FIRE, CALM = "....ffff....", "." * 12
each_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


class FireWords(WideWords):
    """A text tower to which fire and crashes look red, as they do in the videos, and all else looks calm."""

    def embed(self, sentences):
        return super().embed(
            ["flames" if re.search("fire|flames|crashes", each) else "calm" for each in sentences]
        )


class ClipTower(UnitTower):
    def embed(self, clips):
        return super().embed([clip[len(clip) // 2] for clip in clips])


def lay_out_the_readers_files(tiny):
    """Fill the current folder with generated files under the names that the manual uses."""
    for name, family in {
        "HuggingFaceTB/SmolVLM2-500M-Video-Instruct": "smolvlm",
        "HuggingFaceTB/SmolVLM2-256M-Video-Instruct": "smolvlm",
        "DAMO-NLP-SG/VideoLLaMA3-7B": "video_llama_3",
        "google/siglip-base-patch16-224": "siglip",
        "google/siglip2-base-patch16-224": "siglip",
        "microsoft/xclip-base-patch32": "xclip",
    }.items():  # A folder of that name takes the place of the hub's model.
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(tiny(family))
    Path("configs").symlink_to(ROOT / "configs")
    Path("UCF").symlink_to("UCF_Crimes")
    for number, (name, seconds) in enumerate({
        "crash.mp4": FIRE,
        "videos/fall-05.mp4": FIRE,
        "videos/calm.mp4": CALM,
        "normal/day.mp4": FIRE + "." * 200,
        "exports/yard/05-01-2026/clip_143000.mp4": CALM,
        "recordings/2026-01-05/21/street/30.00.mp4": FIRE,
        "recordings/2026-01-06/07/hall/30.00.mp4": FIRE + FIRE,
        "UCF_Crimes/Arson001_x264.mp4": CALM + "f" * 30 + CALM,
        "UCF_Crimes/Arson002_x264.mp4": FIRE,
        "UCF_Crimes/Normal_Videos_001_x264.mp4": CALM,
        "UCF_Crimes/Normal_Videos_002_x264.mp4": CALM,
        "XD-Violence/test/film_label_G-0-0.mp4": FIRE,
        "MSAD/Fire_1.mp4": FIRE,
        **{f"falls/fall-0{n}.mp4": FIRE for n in range(1, 4)},
        **{f"falls/adl-0{n}.mp4": CALM for n in range(1, 4)},
        **{f"clips/{name}.mp4": FIRE for name in ("fire", "fight", "lamp")},
        "clips/theft.mp4": CALM,
    }.items()):  # fmt: skip
        film(Path(name), seconds + "." * (number % 5))  # Identical files would count as one.
    for folder in (Path(), Path("UCF_Crimes")):
        rows = [f"Arson00{n}_x264.mp4 Arson 16 31 -1 -1" for n in (1, 2)]
        rows += [f"Normal_Videos_00{n}_x264.mp4 Normal -1 -1 -1 -1" for n in (1, 2)]
        write(folder / "Temporal_Anomaly_Annotation.txt", "\n".join(rows))
        for name in ("Anomaly_Test.txt", "Anomaly_Train.txt"):
            write(folder / name, "\n".join(row.split()[0] for row in rows))
    write(Path("XD-Violence/annotations.txt"), "film_label_G-0-0 16 31")
    header = "name,scenario,total frames,starting frame of anomaly,ending frame of anomaly"
    write(Path("MSAD/anomaly_annotation.csv"), f"{header}\nFire_1,shop,56,16,31")
    write(Path("MSAD/test_360.txt"), "Fire_1")
    falls = "".join(f"fall-0{n}.mp4,16,31,Fall\nadl-0{n}.mp4,,,\n" for n in range(1, 4))
    write(Path("falls.csv"), f"video,start,end,class\n{falls}")
    write(
        Path("classes.csv"), "video,class\nfire.mp4,fire\nfight.mp4,fight\ntheft.mp4,theft\nlamp.mp4,normal"
    )
    for name in ("1.jpg", "2.jpg"):
        Image.new("RGB", (32, 32), "grey").save(name)


class Reader:
    """Follows the pages in order. Servers listen on a free port, and `watch` stops before it connects."""

    def __init__(self, cli, servers):
        self.cli, self.servers, self.address = cli, servers, None
        self.unread = list(manual.PAGES)

    def read_up_to(self, page):
        while page in self.unread:
            names = {}
            for step in manual.steps(self.unread.pop(0)):
                if step.language == "yaml":
                    manual.save(step)
                elif step.language == "python":
                    assert bool(manual.evaluate(step, names)) == bool(step.shown), step.text
                elif (printed := self.type(step)) is not None:
                    self.compare(step, printed)

    def type(self, step):
        """Run a command and return what it prints, or None if it cannot be run here."""
        arguments, rest = manual.arguments_of(step.text)
        if arguments is None:
            is_local = step.text.split()[0] in ("cp", "curl", "ls")
            return (
                manual.shell(step.text.replace("http://127.0.0.1:8000", str(self.address)))
                if is_local
                else None
            )
        if ("://" in step.text and arguments[0] != "watch") or arguments[0] in (
            "doctor",
            "status",
            "test-alert",
        ):
            return self.parse(arguments)
        result = self.cli(*arguments)
        assert result.code == (2 if "".join(step.shown).startswith("Error") else 0), (step.text, result.err)
        if arguments[0] in ("review", "serve", "watch"):
            return None
        return result.err + (manual.shell(f"cat {rest}", result.out) if rest else result.out)

    def parse(self, arguments):
        """Check the flags and the settings of a command that needs a cluster or a remote service."""
        command = typer.main.get_command(app).commands[arguments[0]]
        given = command.make_context(arguments[0], arguments[1:]).params
        load_settings("cpu", *given.get("configs") or (), overrides=given.get("overrides") or ())

    def compare(self, step, printed):
        if step.text.startswith("ls "):
            assert {Path(name).suffix for name in step.shown} == {
                Path(name).suffix for name in printed.split()
            }
            return
        # The model's own words.
        shown = step.shown[1:] if step.text.startswith("dualvad ask") else step.shown
        lines = "".join(f"\n{manual.wording(line)}" for line in printed.splitlines())
        missing = [line for line in manual.fixed_lines(shown) if f"\n{manual.wording(line)}" not in lines]
        assert missing == [], f"{step.text} printed:\n{printed}"

    def serve(self, settings, host, port):
        self.address = self.servers.enter_context(served(api_of(Service(settings))))

    def review(self, run, settings):
        """Mark the events as a person would: the lowest as a false alarm, and the others as real."""
        *real, false_alarm = run.events.to_pylist()
        mark(run, false_alarm, verdict="false_alarm")
        for event in real:
            mark(run, event, verdict="real")


@pytest.fixture(scope="module")
def reader(tmp_path_factory, cli, tiny, no_ray, training_in_this_process):
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as servers:
        patch.chdir(folder := tmp_path_factory.mktemp("reader"))
        patch.setenv("DUALVAD_CACHE", str(folder / "cache"))
        patch.setenv("GATE_URL", "rtsp://127.0.0.1:9/gate")
        patch.setenv("PHONE_URL", "json://127.0.0.1:9/phone")
        lay_out_the_readers_files(tiny)
        reader = Reader(cli, servers)
        for name, stand_in in {
            "models.encoder.ImageTower": UnitTower,
            "models.encoder.TextTower": FireWords,
            "models.video_encoder.VideoTower": ClipTower,
            "models.video_encoder.VideoTextTower": FireWords,
            "distributed.serve.serve_forever": reader.serve,
            "review.server.ReviewServer.serve": reader.review,
            "review.server.listen_on": mock.Mock(),
            "distributed.watch.keep_watch": mock.Mock(),
            "distributed.interrupts.interrupt_on_sigterm": mock.Mock(),
        }.items():
            patch.setattr(f"dualvad_ray.{name}", stand_in)
        score_plainly(patch)
        servers.enter_context(training_in_this_process())
        yield reader


@each_page
def test_a_reader_can_follow_the_page_and_sees_what_it_shows(reader, page):
    reader.read_up_to(page)


def test_the_readme_leads_to_every_page():
    assert set(manual.PAGES) == {manual.README, *DOCS.glob("*.md")}


def test_each_example_of_the_help_is_followed_in_the_manual():
    commands = [step.text for page in manual.PAGES for step in manual.steps(page)]
    examples = [
        f"dualvad {name_of(name)} {words}"
        for group in GROUPS.values()
        for name, words in group.items()
        if words
    ]
    assert [each for each in examples if not any(command.startswith(each) for command in commands)] == []


@each_page
def test_every_link_leads_somewhere(page):
    def anchors(file):
        headings = re.findall(r"(?m)^#+ (.*)", manual.BLOCK.sub("", file.read_text()))
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text())
    targets = [(page.parent / name if name else page, anchor) for name, anchor in links]
    assert [(file, at) for file, at in targets if not file.exists() or (at and at not in anchors(file))] == []


def rows_of(page, first_cell):
    return [
        line.strip("| ").split(" | ") for line in re.findall(rf"(?m)^\| {first_cell}.*", page.read_text())
    ]


def test_the_settings_page_has_each_setting_with_its_default_and_its_choices():
    rows = {
        name.strip("`").replace("NAME", "probe"): cells
        for name, *cells in rows_of(DOCS / "settings.md", r"`\w+\.")
    }
    assert rows.keys() == {re.sub(r"^pools\.\w+", "pools.probe", name) for name in defaults()} - {"rules"}
    with_the_list = flatten(load_settings("cpu", "scan").model_dump())
    for name, (default, meaning) in rows.items():
        if default == "built in":
            assert len(str(with_the_list[name])) > 50, name
        elif default == "none":
            assert defaults()[name] in (None, (), {}), name
        else:
            written = load_settings("cpu", overrides=[f"{name}={default.strip('`')}"])
            assert flatten(written.model_dump())[name] == defaults()[name], name
        section, field = name.split(".")[0], name.split(".")[-1]
        if section != "pools":
            kind = Settings.model_fields[section].annotation.model_fields[field].annotation
            choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
            assert [choice for choice in choices if f"`{choice}`" not in meaning] == [], name


def test_the_messages_that_the_manual_quotes_are_the_programs():
    trees = (ast.parse(file.read_text()) for file in (ROOT / "dualvad_ray").rglob("*.py"))
    texts = "\n".join(
        str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)
    )
    quoted = [
        quote
        for first, _ in rows_of(DOCS / "errors.md", r"`(?!probe`)")
        for quote in re.findall("`(.*?)`", first)
    ]
    assert len(quoted) > 20
    assert [part for quote in quoted for part in quote.split("…") if part.strip() not in texts] == []


def test_the_tables_columns_and_the_python_api_are_all_listed():
    rows = [row for row in rows_of(DOCS / "runs.md", r"`\w+/`") if len(row) == 3]
    assert {table.strip("`/"): set(columns.strip("`").split(", ")) for table, _, columns in rows} == {
        table: set(schema.names) for table, schema in SCHEMAS.items()
    }
    named = set(re.findall(r"`(\w+)", (DOCS / "python.md").read_text()))
    assert set(dualvad_ray.__all__) - named <= {"__version__"}
