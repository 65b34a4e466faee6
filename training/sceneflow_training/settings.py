"""The settings that every recipe has, and changing any setting by its name. `override` checks the types' bounds."""

import difflib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from pydantic import Field, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from sceneflow_perception.errors import SceneFlowError

Group = TypeVar("Group")
Share = Annotated[float, Field(ge=0, le=1)]
Optimiser = Literal["adam", "adamw", "muon"]


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """All that decides a stage's result. Each network's subclass adds its loss and augmentation."""

    network: Any
    epochs: PositiveInt
    epoch_steps: int = 0
    """Steps that count as an epoch; 0 for one pass over the data."""
    batch_size: PositiveInt
    """Over all processes together."""
    optimiser: Optimiser
    learning_rate: PositiveFloat
    halve_after: tuple[int, ...] = ()
    """Epochs after which the rate is halved."""
    cosine: bool = False
    warmup_steps: int = 0
    epsilon: PositiveFloat
    weight_decay: float
    clip_norm: float = 0.0
    """Of the whole gradient; 0 for no limit."""
    precision: Literal["fp32", "fp16", "bf16"] = "fp32"
    freeze_norm: bool = False
    """Keep the batch norms' statistics. Their scales and shifts still learn."""
    validate_every: PositiveInt = 1
    """Epochs."""
    keep: Literal["best", "last"] = "best"
    seed: int = 0

    def rate_at(self, step: int, epoch: int) -> float:
        """The learning rate. Both count from 0."""
        rate = self.learning_rate * 0.5 ** sum(epoch >= milestone for milestone in self.halve_after)
        if self.cosine:
            rate *= (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        return rate * min(1, (step + 1) / (self.warmup_steps + 1))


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
    for field, kind in get_type_hints(type(group), include_extras=True).items():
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
    if kind is str:
        return text
    if get_origin(kind) is tuple:
        words, kinds = text.strip("()[]").replace(",", " ").split(), get_args(kind)
        if kinds[-1] is not ... and len(words) != len(kinds):
            raise SceneFlowError(f"expected {len(kinds)} values with commas between them for {name}, got {text!r}")
        return tuple(_parse(name, word, kinds[0]) for word in words)
    try:
        value = TypeAdapter(kind).validate_python(text.lower())
    except ValidationError as error:
        rule = error.errors()[0]["msg"].removeprefix("Input ").partition(", unable")[0]
        raise SceneFlowError(f"{name} {rule}, got {text!r}") from None
    if not (isinstance(value, str) or 0 <= value < 2**63):
        raise SceneFlowError(f"{name} should be a number of 0 or more, got {text!r}")
    return value
