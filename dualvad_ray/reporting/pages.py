"""Render the templates of all pages, with every value escaped."""

from functools import cache
from typing import Any

import jinja2

from dualvad_ray.reporting.times import clock, clock_span, local_span, local_time, zone_in_words
from dualvad_ray.wording import counted


def render(template: str, **values: Any) -> str:
    """Fill in an HTML template. Every value is escaped."""
    return _templates().get_template(template).render(**values)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [
                jinja2.PackageLoader("dualvad_ray.reporting"),
                jinja2.PrefixLoader({"review": jinja2.PackageLoader("dualvad_ray.review")}),
            ]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (clock, clock_span, counted, local_span, local_time, zone_in_words)
    environment.filters |= {each.__name__: each for each in filters}
    return environment
