"""`dualvad doctor`."""

import json
from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import AsJson, Configs, Overrides, settings_from
from dualvad_ray.wording import counted


def doctor(
    sources: Annotated[
        list[str] | None, Argument(metavar="SOURCE", help="The videos that the job will read.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="RUN", help="Where the job will write. Nothing is left.")
    ] = None,
    configs: Configs = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Check that a job can run on this machine or cluster.

    It tries the versions, the GPU, the model, the sources and the output on one worker.
    """
    from dualvad_ray.distributed.doctor import examine

    findings = []
    with output.only_results():
        for finding in examine(sources or (), out, partial(settings_from, configs, overrides)):
            findings.append(finding)
            output.stderr(f"Checked: {finding.check}")
    failed = sum(finding.status == "failed" for finding in findings)
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    else:
        for check, status, found, advice in findings:
            output.stdout(f"{status:8} {check:9} {found}")
            if advice:
                output.stdout(f"{'':18} {advice}")
        output.heading(f"{counted(failed, 'check')} failed." if failed else "No check failed.")
    raise Exit(1 if failed else 0)
