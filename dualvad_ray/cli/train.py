"""The commands that learn from footage: `build-qa`, `train`, `score-qa` and `train-head`."""

import json
from typing import Annotated

from typer import Argument, Exit, Option

from dualvad_ray.choices import Split
from dualvad_ray.cli import output
from dualvad_ray.cli.options import (
    AsJson,
    Configs,
    DryRun,
    Only,
    Overrides,
    Reset,
    RetryFailed,
    RunFolder,
    Sources,
    WithTrial,
    cluster_gpus,
    settings_from,
)
from dualvad_ray.wording import counted

QAFolder = Annotated[
    str, Argument(metavar="QA_DIR", help="A folder from build-qa, or a JSONL file of records.")
]


def build_qa(
    sources: Sources,
    out: Annotated[str, Option(metavar="DIR", help="The QA set's folder. An unfinished one is resumed.")],
    only: Only = None,
    annotations: Annotated[
        str | None, Option(metavar="FILE", help="Known labels, which take precedence.")
    ] = None,
    test_list: Annotated[
        str | None, Option(metavar="FILE", help="Videos that must never reach training.")
    ] = None,
    configs: Configs = None,
    overrides: Overrides = None,
    reset: Reset = None,
    retry_failed: RetryFailed = False,
) -> None:
    """Build a set of questions and answers about videos."""
    from dualvad_ray.distributed.qa import build_qa
    from dualvad_ray.qa.page import COUNTED_BY

    settings = settings_from(configs, overrides, cluster_gpus, reset=reset)
    with output.only_results():
        summary = build_qa(
            sources,
            out,
            settings,
            only=only,
            annotations=annotations,
            test_list=test_list,
            retry_failed=retry_failed,
        )
    output.stdout(f"Wrote {summary['records']} records to {out}; samples.html there shows some.")
    for title in COUNTED_BY:
        if summary[title]:
            output.stdout()
            output.table((title.replace("_", " "), "count"), summary[title].items())
    output.reasons("Failed; --retry-failed tries them again", summary["failed"])
    raise Exit(1 if summary["failed"] or not summary["records"] else 0)


def train(
    qa: QAFolder,
    out: Annotated[
        str, Option(metavar="DIR", help="Checkpoints, logs and DIR/adapter. An unfinished run is resumed.")
    ],
    configs: Configs = None,
    overrides: Overrides = None,
    dry_run: DryRun = False,
    trial: WithTrial = False,
) -> None:
    """Fine-tune the model on a QA set, with LoRA."""
    if dry_run or trial:
        _forecast_training(qa, configs, overrides, trial)
        return
    from dualvad_ray.distributed.train import train

    with output.only_results():
        adapter = train(qa, out, settings_from(configs, overrides, cluster_gpus))
    output.stdout(f"Use the adapter with --set model.adapter={adapter}")


def _forecast_training(qa: str, configs: list[str] | None, overrides: list[str] | None, trial: bool) -> None:
    from dualvad_ray.cli.summaries import print_time
    from dualvad_ray.config import local_gpus
    from dualvad_ray.qa.records import read_qa
    from dualvad_ray.training.dry_run import forecast_training
    from dualvad_ray.training.examples import for_training, lines_in_use

    settings = for_training(settings_from(configs, overrides, local_gpus))
    forecast = forecast_training(lines_in_use(read_qa(qa), settings.train), settings, trial)
    output.stdout(
        f"{counted(forecast.examples, 'example')} to train on "
        f"and {forecast.validation_examples} to validate on, in {counted(forecast.steps, 'step')}"
    )
    print_time(forecast.seconds, is_from_trial=True)


def score_qa(
    qa: QAFolder,
    split: Annotated[Split, Option(help="Which records to answer.")] = "test",
    predictions: Annotated[
        bool, Option("--predictions", help="Also list each question with the model's answer.")
    ] = False,
    configs: Configs = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model or an adapter on a QA set."""
    from dualvad_ray.config import local_gpus
    from dualvad_ray.qa.scoring import score_qa

    result = score_qa(qa, split, settings_from(configs, overrides, local_gpus))
    if as_json:
        print(json.dumps(result, indent=2))
        return
    for each in result["predictions"] if predictions else ():
        output.stdout(f"{each['video']}, from frame {each['frames'][0]}: {each['question']}")
        output.stdout(f"  expected:  {each['answer']}")
        output.stdout(f"  predicted: {each['prediction']}")
    output.stdout(
        f"{counted(result['records'], 'record')} of the {split} split. "
        "Where a model labelled them, this is agreement with it."
    )
    figures = ("value", "image", "video")
    rows = [
        (t["type"], t["records"], t["metric"], *(output.figure(t[f]) for f in figures))
        for t in result["types"]
    ]
    output.table(("type", "records", "metric", *figures), rows)


def train_head(
    run: RunFolder,
    out: Annotated[str, Option(metavar="FILE", help="The config file to write.")],
    annotations: Annotated[
        str | None, Option(metavar="FILE", help="When the incidents are, as for evaluate.")
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="Or only which videos have one: a video,label CSV.")
    ] = None,
    only: Only = None,
) -> None:
    """Fit the scan to your labelled footage, in seconds."""
    from dualvad_ray.training.head import train_head

    learnt = train_head(run, out, annotations=annotations, labels=labels, only=only)
    output.stdout(
        f"Learnt from {counted(learnt['steps'], 'step')} of {counted(learnt['videos'], 'video')}, "
        f"{learnt['abnormal_videos']} with an incident."
    )
    output.stdout(output.config_advice(out))
