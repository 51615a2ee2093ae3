"""`dualvad reproduce`."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import AllowMissing, AsJson, Configs, Overrides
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
        )
    if as_json:
        print(json.dumps(table, indent=2))
        return
    output.stdout(table["title"])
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


def _figures(cell: dict[str, Any], decimals: int) -> tuple[str, str, str]:
    def shown(value: float | None) -> str:
        return "-" if value is None else f"{value:.{decimals}f}"

    return shown(cell["value"]), " to ".join(map(shown, cell["interval"] or ())), shown(cell["published"])
