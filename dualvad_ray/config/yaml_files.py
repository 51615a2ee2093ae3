"""Parse a YAML file of settings, and name the slips that people make in one."""

import re
from typing import Any

import yaml

from dualvad_ray.config.dotted_keys import flatten
from dualvad_ray.errors import SettingsError

MAX_YAML_VALUES = 10_000
CURLY_QUOTE = re.compile("[\u2018\u201a\u201c\u201e]")
IN_CURLY_QUOTES = re.compile("[\u2018\u201a\u201c\u201e]([^\u2018\u201c\u201d]+)[\u2018\u2019\u201c\u201d]")
DASH_AND_LETTER = re.compile(r"-[^\W\d]")
# Text that is copied from a web page may have no-break spaces in a line's indent, and after its dash or key.
NO_BREAK_SPACE = "\xa0".encode()
BEFORE_THE_VALUE = re.compile(
    rb"^(?:[ -]|%b)*(?:[\w.]+:(?: |%b)*)?" % (NO_BREAK_SPACE, NO_BREAK_SPACE), re.MULTILINE
)


def parse_yaml(data: bytes, name: str) -> dict[str, Any]:
    """Return the content of the file called `name` as one mapping with dotted keys."""
    data = BEFORE_THE_VALUE.sub(lambda found: found[0].replace(NO_BREAK_SPACE, b" "), data)
    try:
        content = yaml.load(data, _Loader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise SettingsError(f"{name} is not valid YAML: {_explained(error)}") from error
    if not isinstance(content, dict):
        raise SettingsError(f"{name} must hold 'key: value' lines")
    return content


def unset_if_null(value: Any) -> Any:
    return None if value in ("", "~", "null", "Null", "NULL") else value


class _Loader(yaml.BaseLoader):
    """It leaves every scalar a string for pydantic, so YES stays a word and 1e-4 is a number."""

    def construct_document(self, node: yaml.Node) -> Any:
        """Refuse a document that its aliases make huge, before any of them is expanded."""
        unvisited = [node]
        for _ in range(MAX_YAML_VALUES):
            if not unvisited:
                return super().construct_document(node)
            if isinstance(visited := unvisited.pop(), yaml.MappingNode):
                unvisited += [side for pair in visited.value for side in pair]
            elif isinstance(visited, yaml.SequenceNode):
                unvisited += visited.value
            if len(unvisited) > MAX_YAML_VALUES:
                break
        raise yaml.YAMLError(f"with its aliases written out, it holds over {MAX_YAML_VALUES} values")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Use dotted keys at once, so that a section written twice keeps both its parts."""
        for key_node, value_node in node.value:
            _refuse_slips(key_node, value_node)
        flat: dict[str, Any] = {}
        for (key_node, _), (key, value) in zip(node.value, self.construct_pairs(node, deep), strict=True):
            if key in flat and (started := {"label": "incident", "name": "rule"}.get(key)):
                raise yaml.YAMLError(f"the {key} {value!r} needs a dash before it, to start a new {started}")
            added = flatten({str(key): unset_if_null(value)})
            doubled = [name for name in added if flat.get(name) not in (None, added[name])]
            if isinstance(value, dict) and key != "watch":  # A section that is appended may correct a value.
                doubled = [name for name in doubled if isinstance(flat[name], list)]
            if doubled:
                problem = f"{doubled[0]} is given a second time, so put both values in one place"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
            flat |= added
        return flat

    def construct_scalar(self, node: Any) -> Any:
        """Read the curly quotes of a word processor as quotes."""
        text = super().construct_scalar(node)
        return found[1] if not node.style and (found := IN_CURLY_QUOTES.fullmatch(text)) else text


def _refuse_slips(key: yaml.Node, value: yaml.Node) -> None:
    """Refuse what YAML allows, but its writer cannot have meant."""
    if _starts_unquoted(key, CURLY_QUOTE):
        raise yaml.MarkedYAMLError(problem="use straight quotes, not curly ones", problem_mark=key.start_mark)
    if value.start_mark.line > key.start_mark.line and _starts_unquoted(value, DASH_AND_LETTER):
        raise yaml.MarkedYAMLError(
            problem="put a space after each dash of a list", problem_mark=value.start_mark
        )
    if key.value == "hours" and isinstance(value, yaml.SequenceNode) and value.flow_style:
        # In [Mon-Fri, 22:00-06:00], the comma may part two periods, or only the days from their times.
        unquoted = (str(entry.value) for entry in value.value if not getattr(entry, "style", None))
        if len({(text[:1].isalpha(), text[-1:].isdigit()) for text in unquoted}) > 1:
            problem = "put quotes around each period of the hours, with its days, since a comma parts them"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=value.start_mark)


def _starts_unquoted(node: yaml.Node, beginning: re.Pattern[str]) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and bool(beginning.match(node.value))


def _explained(error: Exception) -> str:
    """Say where a file stops being YAML and why, with the remedy if the cause is a common one."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return " ".join(str(error).replace('in "<byte string>",', "at").split())
    mark, context = error.problem_mark, error.context or ""
    message = f"line {mark.line + 1}, column {mark.column + 1}: {error.problem}"
    if error.context_mark and error.context_mark.line != mark.line:
        message += f" ({context} that starts on line {error.context_mark.line + 1})"
    if "alias" in f"{context} {error.problem}":
        message += "; put quotes around a pattern that starts with *"
    return message
