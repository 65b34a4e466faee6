"""The settings that every recipe has, and changing any setting by its name."""

import difflib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from sceneflow_perception.errors import SceneFlowError

Group = TypeVar("Group")
Optimiser = Literal["adam", "adamw", "muon"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that decides a stage's result. Each network's subclass adds its loss and augmentation."""

    network: Any
    epochs: int
    epoch_steps: int = 0
    """Steps that count as an epoch; 0 for one pass over the data."""
    batch_size: int
    """Over all processes together."""
    optimiser: Optimiser
    learning_rate: float
    halve_after: tuple[int, ...] = ()
    """Epochs after which the rate is halved."""
    cosine: bool = False
    warmup_steps: int = 0
    epsilon: float
    weight_decay: float
    clip_norm: float = 0.0
    """Of the whole gradient; 0 for no limit."""
    precision: Literal["fp32", "fp16", "bf16"] = "fp32"
    freeze_norm: bool = False
    """Keep the batch norms' statistics. Their scales and shifts still learn."""
    validate_every: int = 1
    """Epochs."""
    keep: Literal["best", "last"] = "best"
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "batch_size", "learning_rate", "epsilon", "validate_every")

    def rate_at(self, step: int, epoch: int) -> float:
        """The learning rate. Both count from 0."""
        rate = self.learning_rate * 0.5 ** sum(epoch >= milestone for milestone in self.halve_after)
        if self.cosine:
            rate *= (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        return rate * min(1, (step + 1) / (self.warmup_steps + 1))


def require_positive(group: object, *names: str) -> None:
    for name in names:
        value = getattr(group, name)
        if any(number <= 0 for number in (value if isinstance(value, tuple) else [value])):
            raise SceneFlowError(f"expected {name} to be above 0, got {_text(value)}")


def require_share(group: object, *names: str) -> None:
    for name in names:
        if not 0 <= getattr(group, name) <= 1:
            raise SceneFlowError(f"expected {name} to be from 0 to 1, got {getattr(group, name)}")


def describe(group: object) -> dict[str, str]:
    """Every setting by its dotted name, in the form that `override` reads."""
    return {name: _text(value) for name, value in _leaves(group)}


def assignments(words: Iterable[str]) -> dict[str, str]:
    """Values by name, from words of the form NAME=VALUE."""
    changes = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise SceneFlowError(f"expected NAME=VALUE after --set, got {word!r}")
        changes[name.strip().replace("-", "_")] = value
    return changes


def override(group: Group, changes: dict[str, str]) -> Group:
    """A copy with the named settings read from text. They change together, as one may be valid only with another."""
    known = describe(group)
    for name in changes:
        if name not in known:
            close = [each for each in known if each.endswith(f".{name}")] or difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else "--show lists them"
            raise SceneFlowError(f"this recipe has no setting {name!r}; {hint}")
    return _replaced(group, changes, "")


def _replaced(group: Any, changes: dict[str, str], prefix: str) -> Any:
    values = {}
    for field, kind in get_type_hints(type(group)).items():
        name, value = prefix + field, getattr(group, field)
        if is_dataclass(value):
            values[field] = _replaced(value, changes, f"{name}.")
        elif name in changes:
            values[field] = _parse(name, changes[name].strip(), kind)
    return replace(group, **values)


def _leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, object]]:
    for field in sorted(fields(group), key=lambda field: is_dataclass(getattr(group, field.name))):
        value = getattr(group, field.name)
        if is_dataclass(value):
            yield from _leaves(value, f"{prefix}{field.name}.")
        elif value is not None:  # a group that this recipe does without
            yield prefix + field.name, value


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parse(name: str, text: str, kind: Any) -> Any:
    if get_origin(kind) is tuple:
        words, kinds = text.strip("()[]").replace(",", " ").split(), get_args(kind)
        if kinds[-1] is not ... and len(words) != len(kinds):
            raise SceneFlowError(f"expected {len(kinds)} values with commas between them for {name}, got {text!r}")
        return tuple(_parse(name, word, kinds[0]) for word in words)
    if kind is str:
        return text
    if kind is bool or get_origin(kind) is Literal:
        choices = {_text(choice): choice for choice in get_args(kind) or (True, False)}
        if text.lower() not in choices:
            raise SceneFlowError(f"expected {' or '.join(choices)} for {name}, got {text!r}")
        return choices[text.lower()]
    try:
        if 0 <= (number := kind(text)) < 2**63:
            return number
    except ValueError:
        pass
    raise SceneFlowError(f"expected a {'whole ' * (kind is int)}number of 0 or more for {name}, got {text!r}")
