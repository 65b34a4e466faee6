"""Parameters: declared with their descriptions and ranges, and read as people really write them."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.stream.settings import Parameter, check_value

_MATRIX = "lidar_to_camera"
_OF_ROS = ("use_sim_time", "start_type_description_service", "qos_overrides.")


def read(node: Node, parameters: Sequence[Parameter]) -> tuple[dict[str, Any], list[str]]:
    """Each parameter's checked value, and a warning for each other name that the user set.

    Those are no errors, because a file's `/**` section may serve other nodes too.
    """
    names = [name for name in node.get_parameters_by_prefix("") if not name.startswith(_OF_ROS)]
    given = {name: node.get_parameter(name).value for name in names}
    for name in given:
        node.undeclare_parameter(name)  # `open_node` declared it, without a description
    values = {each.name: _unquoted(given.get(each.name, each.default), type(each.default)) for each in parameters}
    for parameter in parameters:
        check_value(parameter, values[parameter.name])
    warnings = []
    for name in sorted(given.keys() - values.keys()):
        similar = difflib.get_close_matches(name, values, 1)
        remedy = f"did you mean {similar[0]}?" if similar else f"this node has {', '.join(values)}"
        warnings.append(f"ignoring the unknown parameter {name}; {remedy}")
    return values, warnings


def _unquoted(value: Any, kind: type) -> Any:
    """A number or a truth value that was written as text, as launch files and templates do."""
    if not isinstance(value, str) or kind is str:
        return value
    with suppress(KeyError, ValueError):
        return {"true": True, "false": False}[value.strip().lower()] if kind is bool else kind(value)
    return value


def declare(node: Node, parameters: Sequence[Parameter], values: Mapping[str, Any]) -> None:
    """Declare the parameters, read-only, with the values in use."""
    for parameter in parameters:
        value = float(values[parameter.name]) if isinstance(parameter.default, float) else values[parameter.name]
        node.declare_parameter(parameter.name, value, _descriptor(parameter), ignore_override=True)


def _descriptor(parameter: Parameter) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(description=parameter.description, read_only=True)
    if parameter.choices:
        descriptor.additional_constraints = f"one of {', '.join(parameter.choices)}"
    if parameter.minimum is not None and parameter.maximum is not None:
        if isinstance(parameter.default, float):
            limits = FloatingPointRange(from_value=float(parameter.minimum), to_value=float(parameter.maximum))
            descriptor.floating_point_range = [limits]
        else:
            descriptor.integer_range = [IntegerRange(from_value=parameter.minimum, to_value=parameter.maximum)]
    return descriptor


def readable_arguments(arguments: Sequence[str], scratch: Path) -> list[str]:
    """The arguments without what rcl refuses: rows or 0 beside 0.5 in `lidar_to_camera`, and a name with no value."""
    words = [re.sub(rf"(?s)({_MATRIX}:=)(\[.*\])\s*$", r'\1"\2"', word) for word in arguments]
    for index in _params_file_positions(words):
        document = _read_yaml(words[index])
        if document and _make_readable(document):
            words[index] = str(scratch / f"{index}-{Path(words[index]).name}")
            Path(words[index]).write_text(yaml.serialize(document, width=1 << 20), encoding="utf-8")
    return words


def unused_files(arguments: Sequence[str], node: Node) -> list[str]:
    """A warning for each parameter file with no section for this node, which ROS would pass over in silence."""
    full_name = node.get_fully_qualified_name()
    warnings = []
    for index in _params_file_positions(arguments):
        sections = list(_sections(_read_yaml(arguments[index])))
        # The same pattern as rclpy's: /* is one level of the name, and /** any number.
        if not any(re.fullmatch(section.replace("/*", r"(/\w+)"), full_name) for section in sections):
            warnings.append(
                f"ignoring {arguments[index]}: it is for {', '.join(sections) or 'no node'}, not for {full_name}; "
                f"head its section with /**/{node.get_name()}"
            )
    return warnings


def _params_file_positions(words: Sequence[str]) -> list[int]:
    return [index + 1 for index, word in enumerate(words[:-1]) if word == "--params-file"]


def _read_yaml(path: str) -> yaml.Node | None:
    try:
        return yaml.compose(Path(path).read_bytes(), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise SceneFlowError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def _entries(node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    return node.value if isinstance(node, yaml.MappingNode) else []


def _sections(node: yaml.Node | None, prefix: str = "") -> Iterator[str]:
    """The node names, with their wildcards, that have a `ros__parameters` section."""
    for key, value in _entries(node):
        if key.value == "ros__parameters":
            yield prefix
        else:
            yield from _sections(value, f"{prefix}/{str(key.value).strip('/')}")


def _make_readable(node: yaml.Node | None) -> bool:
    """Returns whether anything changed."""
    entries = _entries(node)
    given = [(key, value) for key, value in entries if value.tag != "tag:yaml.org,2002:null" or value.value]
    changed, entries[:] = len(given) < len(entries), given
    for index, (key, value) in enumerate(entries):
        if key.value == _MATRIX and isinstance(value, yaml.SequenceNode):
            entries[index] = key, yaml.ScalarNode("tag:yaml.org,2002:str", _flattened(value), style='"')
            changed = True
        changed |= _make_readable(value)
    return changed


def _flattened(node: yaml.Node) -> str:
    return " ".join(map(_flattened, node.value)) if isinstance(node, yaml.SequenceNode) else str(node.value)
