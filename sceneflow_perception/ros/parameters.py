"""Parameters, read from the command line and from files as people really write them.

rcl is not given them. It refuses a matrix in rows and a name with no value, and it ranks values by the section that
they stand in, so that a file can override a later launch argument. Here the last one given wins.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import rclpy.parameter
import yaml
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.settings.parameters import Parameter, suggestion

_SIM_TIME = Parameter("use_sim_time", False, "Declared by every node.")
_OF_RCL = ("qos_overrides", "start_type_description_service")  # `ros2 param dump` lists these
_ASSIGNMENT = re.compile(r"(?:(?P<node>[^:]+):)?(?P<name>[^:]+):=(?P<value>.*)", re.DOTALL)


def without_parameters(arguments: Sequence[str]) -> list[str]:
    """The arguments for rcl."""
    taken = {index + step for index in _parameter_flags(arguments) for step in (0, 1)}
    return [word for index, word in enumerate(arguments) if index not in taken]


def read(node: Node, arguments: Sequence[str], parameters: Sequence[Parameter]) -> tuple[dict[str, Any], list[str]]:
    """Each parameter's checked value, and a warning for each name or file that has no effect.

    Those are no errors, because a file's `/**` section may serve other nodes too. It also sets `use_sim_time`.
    """
    given: dict[str, Any] = {}
    warnings, full_name = [], node.get_fully_qualified_name()
    for index in _parameter_flags(arguments):
        is_file, word = arguments[index] == "--params-file", arguments[index + 1]
        sections = list(_file_sections(word) if is_file else _assignment(word))
        ours = [values for pattern, values in sections if _matches(pattern, full_name)]
        given |= {name: value for values in ours for name, value in values.items()}
        if is_file and not ours:
            names = ", ".join(pattern for pattern, _ in sections) or "no node"
            remedy = f"head its section with /**/{node.get_name()}"
            warnings.append(f"ignoring {word}: it is for {names}, not for {full_name}; {remedy}")
    values = {each.name: each.parse(str(given.pop(each.name, ""))) for each in (*parameters, _SIM_TIME)}
    node.set_parameters([rclpy.parameter.Parameter(_SIM_TIME.name, value=values.pop(_SIM_TIME.name))])
    unknown = sorted(name for name in given if not name.startswith(_OF_RCL))
    return values, [*(f"ignoring the unknown parameter {n}; {suggestion(n, values)}" for n in unknown), *warnings]


def declare(node: Node, parameters: Sequence[Parameter], values: Mapping[str, Any]) -> None:
    """Declare the parameters, read-only, with the values in use."""
    for parameter in parameters:
        node.declare_parameter(parameter.name, values[parameter.name], _descriptor(parameter), ignore_override=True)


def _descriptor(parameter: Parameter) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(description=parameter.description, read_only=True)
    if parameter.choices:
        descriptor.additional_constraints = f"one of {', '.join(parameter.choices)}"
    if parameter.limits:
        low, high = min(parameter.limits[0], parameter.default), parameter.limits[1]
        if isinstance(parameter.default, float):
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
        else:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high)]
    return descriptor


def _parameter_flags(words: Sequence[str]) -> Iterator[int]:
    """A malformed one is left for rcl to explain."""
    for index, word in enumerate(words[:-1]):
        if word == "--params-file" or (word in ("-p", "--param") and _ASSIGNMENT.fullmatch(words[index + 1])):
            yield index


def _file_sections(path: str) -> list[tuple[str, dict[str, Any]]]:
    """It walks YAML's nodes, because a loaded mapping keeps only the last of two blocks with one name."""
    try:
        return list(_sections(yaml.compose(Path(path).read_bytes(), yaml.BaseLoader), path))
    except yaml.YAMLError as error:
        raise SceneFlowError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def _sections(block: yaml.Node | None, path: str, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each node name, with its wildcards, and its `ros__parameters`: every value as text, or as lists of it."""
    for key, value in block.value if isinstance(block, yaml.MappingNode) else ():
        name, is_block = f"{prefix}/{str(key.value).strip('/')}", isinstance(value, yaml.MappingNode)
        if value.value and not is_block:
            remedy = "indent parameters under `ros__parameters:`, with two underscores, and that under a node's name"
            raise SceneFlowError(f"{path}, line {key.start_mark.line + 1}: {name[1:]} is out of place; {remedy}")
        if key.value == "ros__parameters":
            yield prefix, yaml.BaseLoader("").construct_document(value) or {}
        else:
            yield from _sections(value, path, name)


def _assignment(word: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if match := _ASSIGNMENT.fullmatch(word):
        value = match["value"].strip()
        try:
            value = yaml.load(value, yaml.BaseLoader) if value.startswith(("'", '"')) else value
        except yaml.YAMLError:
            raise SceneFlowError(f"the quotes in {word} do not match") from None
        yield f"/{(match['node'] or '**').strip('/')}", {match["name"]: value}


def _matches(pattern: str, full_name: str) -> bool:
    """As in rclpy, /* is one level of the name, and /** any number."""
    return bool(re.fullmatch(re.escape(pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+"), full_name))
