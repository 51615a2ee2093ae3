"""Which commands there are, in the groups and with the examples that --help shows."""

from collections.abc import Callable
from typing import Any

from typer.core import TyperGroup

from dualvad_ray.cli import (
    calibrate,
    doctor,
    drop,
    evaluate,
    report,
    reproduce,
    review,
    scan,
    search,
    serve,
    settings,
    train,
    watch,
)

# Each command comes with the arguments of one example. The manual has the same examples.
GROUPS: dict[str, dict[Callable[..., None], str]] = {
    "Find incidents": {
        scan.demo: "",
        scan.scan: "videos --out runs/first",
        scan.incidents: "> mine.yaml",
        calibrate.calibrate: "runs/normal --false-alarms-per-hour 20 --out alarm.yaml",
    },
    "Watch a site": {
        watch.watch: "--config site.yaml --out runs/site --port 8080",
        watch.status: "runs/site",
        watch.test_alert: "--config site.yaml",
    },
    "Work with what was found": {
        review.review: "runs/first",
        search.search: 'runs/site "a person lying on the floor" --top 3',
        search.ask: 'crash.mp4 "What kind of vehicle crashes, and where?" --start 7 --end 11',
        report.report: "runs/site --camera street",
        report.export: "runs/site --format clips --verdict real --out clips",
        drop.drop: "runs/first fall-05.mp4",
    },
    "Measure on datasets, as the papers do": {
        scan.probe: "UCF_Crimes --list Anomaly_Test.txt --out runs/ucf --config fast",
        evaluate.evaluate: "runs/ucf --annotations Temporal_Anomaly_Annotation.txt",
        evaluate.compare: "runs/ucf runs/ucf-scan --annotations Temporal_Anomaly_Annotation.txt",
        reproduce.reproduce: "configs/tables/probe_vad_main.yaml --data datasets.yaml --out tables",
    },
    "Teach it your footage": {
        review.learn: "runs/normal",
        train.train_head: "runs/falls --annotations falls.csv --out head.yaml",
        train.build_qa: "falls --annotations falls.csv --out qa --config small.yaml",
        train.train: "qa --out tuned --config small.yaml",
        train.score_qa: "qa --config small.yaml --set model.adapter=tuned/adapter",
    },
    "Set up and serve": {
        doctor.doctor: "videos --out runs/first --config scan",
        settings.settings: "--config cpu --config fast --changed",
        serve.serve: "--config scan",
    },
}


def name_of(command: Callable[..., None]) -> str:
    return command.__name__.replace("_", "-")


def examples(title: str, *commands: Callable[..., None]) -> str:
    """Return the paragraph that ends a help text. Its first line keeps it from being wrapped."""
    arguments = {command: example for group in GROUPS.values() for command, example in group.items()}
    lines = (f"  dualvad {name_of(command)} {arguments[command]}".rstrip() for command in commands)
    return "\n".join(["\b", title, *lines])


class GroupedCommands(TyperGroup):
    """Lists the commands under the headings of `GROUPS`, each with the first paragraph of its help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        summaries = {name: (each.help or "").partition("\n\n")[0] for name, each in self.commands.items()}
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summaries[name]) for name in map(name_of, group)])
