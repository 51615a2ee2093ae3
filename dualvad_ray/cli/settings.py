"""`dualvad settings`."""

import json
from typing import Annotated

from typer import Argument, Option

from dualvad_ray.cli.options import AsJson, Configs, Overrides, settings_from
from dualvad_ray.errors import InputError


def settings(
    run: Annotated[str | None, Argument(metavar="RUN", help="Show this run's settings instead.")] = None,
    configs: Configs = None,
    overrides: Overrides = None,
    changed: Annotated[bool, Option("--changed", help="Only those that differ from the defaults.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the settings in force, as a file for --config."""
    import yaml

    from dualvad_ray.config import local_gpus
    from dualvad_ray.store.run import Run

    if run and (configs or overrides):
        raise InputError("give either a run, or --config and --set")
    in_force = Run(run).settings if run else settings_from(configs, overrides, local_gpus)
    if changed and in_force.screens:  # The built-in list is long, and comes back by itself if it is left out.
        built_in = settings_from(["cpu", "scan"], None, None).screen
        same = (
            name
            for name in ("incidents", "calm")
            if getattr(in_force.screen, name) == getattr(built_in, name)
        )
        in_force = in_force.replace("screen", **dict.fromkeys(same, ()))
    values = in_force.model_dump(mode="json", exclude_defaults=changed)
    as_yaml = yaml.safe_dump(values, default_flow_style=False, sort_keys=False, allow_unicode=True, width=110)
    print(json.dumps(values, indent=2) if as_json else as_yaml.rstrip())
