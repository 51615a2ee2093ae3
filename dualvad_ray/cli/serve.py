"""`dualvad serve`."""

from typing import Annotated

from typer import Option

from dualvad_ray.cli.options import Configs, Host, Overrides, cluster_gpus, settings_from
from dualvad_ray.errors import require_extra


def serve(
    port: Annotated[int, Option(min=1, max=65535, metavar="N", help="The port to listen on.")] = 8000,
    host: Host = "127.0.0.1",
    configs: Configs = None,
    overrides: Overrides = None,
) -> None:
    """Score uploaded videos over HTTP."""
    require_extra("serve")
    from dualvad_ray.distributed.serve import serve_forever

    serve_forever(settings_from(configs, overrides, cluster_gpus), host, port)
