"""`dualvad reproduce`."""

import json
from datetime import timedelta
from typing import Annotated, Any

from typer import Argument, Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import AllowMissing, AsJson, Configs, DryRun, Overrides, WithTrial
from dualvad_ray.cli.summaries import print_time
from dualvad_ray.wording import counted


def reproduce(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A table's recipe, as in configs/tables.")],
    data: Annotated[str, Option(metavar="FILE", help="A YAML file that says where the datasets lie.")],
    out: Annotated[str, Option(metavar="DIR", help="The work of all tables. What is there is reused.")],
    rows: Annotated[
        list[str] | None, Option("--row", metavar="NAME", help="Only this row. Repeatable.")
    ] = None,
    allow_missing: AllowMissing = False,
    configs: Configs = None,
    overrides: Overrides = None,
    dry_run: DryRun = False,
    trial: WithTrial = False,
    as_json: AsJson = False,
) -> None:
    """Run a paper's table, and show our figures beside its own."""
    from dualvad_ray.reproduction.runner import reproduce

    with output.only_results():
        table = reproduce(
            recipe,
            data,
            out,
            configs=configs or (),
            overrides=overrides or (),
            rows=rows or (),
            allow_missing=allow_missing,
            dry_run=dry_run,
            trial=trial,
        )
    if as_json:
        print(json.dumps(table, indent=2))
        return
    output.stdout(table["title"])
    if dry_run or trial:
        _print_left(table["left"], trial)
        return
    output.stdout(f"Ours is with {table['model']}, unless a row names another model.")
    for at, name in enumerate(table["columns"]):
        output.heading(f"{name}:")
        cells = [row["cells"][at] for row in table["rows"]]
        decimals = (
            2 if any(abs(cell[side] or 0) >= 1 for cell in cells for side in ("value", "published")) else 4
        )
        lines = [(row["name"], *_figures(row["cells"][at], decimals)) for row in table["rows"]]
        output.table(("", "ours", "95% interval", "published"), lines)
        if left_out := max(cell["videos_left_out"] for cell in cells):
            output.stdout(f"  Ours leaves out {counted(left_out, 'video')} of the test set.")
    if table["note"]:
        output.heading(table["note"])


def _print_left(left: list[dict[str, Any]], trial: bool) -> None:
    if not left:
        output.stdout("All of its work is done.")
        return
    times = ["-" if each["seconds"] is None else timedelta(seconds=round(each["seconds"])) for each in left]
    rows = (
        (each["row"], each["dataset"], each["work"], time) for each, time in zip(left, times, strict=True)
    )
    output.table(("row", "dataset", "what is left", "time"), rows)
    known = [each["seconds"] for each in left if each["seconds"] is not None]
    if known and len(known) < len(left):
        output.stdout("The total leaves out the work that has no time.")
    print_time(sum(known) if known else None, trial)


def _figures(cell: dict[str, Any], decimals: int) -> tuple[str, str, str]:
    def shown(value: float | None) -> str:
        return "-" if value is None else f"{value:.{decimals}f}"

    return shown(cell["value"]), " to ".join(map(shown, cell["interval"] or ())), shown(cell["published"])
