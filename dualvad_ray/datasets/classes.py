"""Whether an alarm's label names the class that annotations give to an incident."""

import re
from collections.abc import Iterable

from dualvad_ray.config.schema import Incident

# What UCF-Crime, XD-Violence and MSAD call those of the built-in incidents that they spell differently.
LABEL_OF_CLASS = {
    "arson": "fire",
    "caraccident": "trafficaccident",
    "fighting": "fight",
    "objectfalling": "fallingobject",
    "peoplefalling": "fall",
    "roadaccidents": "trafficaccident",
    "stealing": "theft",
    "waterincident": "flood",
}


def names_class(label: str, category: str) -> bool:
    """Compare a label with a class, whatever their letter case, spaces and underscores."""
    return _plain(label) == _plain(category)


def names_family(label: str, category: str, incidents: Iterable[Incident]) -> bool:
    """Say whether a label is a class, its family, or another kind in that family."""
    family_of = {_plain(each.label): _plain(each.family) for each in incidents if each.family}
    return len({family_of.get(name, name) for name in map(_plain, (label, category))}) == 1


def _plain(name: str) -> str:
    letters = re.sub(r"[\s._-]+", "", name.casefold())
    return LABEL_OF_CLASS.get(letters, letters)
