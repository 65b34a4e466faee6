"""A dataclass field that is declared with `setting` is a node parameter, a launch argument and a flag."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from sceneflow_perception.errors import SceneFlowError

_TYPES: dict[type, type] = {bool: bool, int: Integral, float: Real, str: str}
_TRUTH_VALUES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class Parameter:
    """One setting. Its type is that of its default, where "" and 0 mean "not given": ROS parameters have no None."""

    name: str
    default: Any
    description: str
    limits: tuple[float, float] | None = None
    choices: Collection[str] = ()
    needs: str | None = None
    """The input without which it has no effect."""
    array: bool = False
    """Whether a program may give an array or a path in place of the text. Its user checks that."""

    def check(self, value: Any) -> None:
        """Raise unless a given value has this type and is within the limits."""
        kind = type(self.default)
        if self.array:
            return
        if not issubclass(type(value), _TYPES[kind]) or (type(value) is bool) != (kind is bool):
            raise SceneFlowError(f"{self.name} must be of type {kind.__name__}, got {value!r}")
        if self.choices and value not in self.choices:
            raise SceneFlowError(f"{self.name} must be one of {', '.join(self.choices)}, got {value!r}")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise SceneFlowError(f"{self.name} must be between {self.limits[0]} and {self.limits[1]}, got {value}")

    def check_unless_default(self, value: Any) -> None:
        if value != self.default or isinstance(value, bool) != isinstance(self.default, bool):
            self.check(value)

    def parse(self, text: str) -> Any:
        """The checked value that a user wrote."""
        kind = type(self.default)
        try:
            value = self.default if not text else _TRUTH_VALUES[text.strip().lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            value = text
        self.check_unless_default(value)
        return value


def setting(default: Any, description: str, **details: Any) -> Any:
    return field(default=default, metadata={"description": description, **details})


def declared(settings: Any) -> list[Parameter]:
    """The parameters of a dataclass."""
    return [Parameter(each.name, each.default, **each.metadata) for each in fields(settings) if each.metadata]


def suggestion(name: str, known: Collection[str]) -> str:
    """The remedy for a name that is not known."""
    similar = difflib.get_close_matches(name, known, 1)
    return f"did you mean {similar[0]}?" if similar else f"choose from {', '.join(known)}"
