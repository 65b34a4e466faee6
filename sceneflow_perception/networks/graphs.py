"""Calling a function of tensors through a CUDA graph, which launches its hundreds of kernels at once."""

import copy
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from torch import Tensor

from sceneflow_perception.ops import cuda_runtime

Result = TypeVar("Result")


class Graph(Generic[Result]):
    """A graph reads and writes fixed memory, so arguments are copied in and results are copied out.

    All but the values of the tensors must be as in `example`. The caller keeps alive whatever else `function` reads.
    """

    def __init__(self, function: Callable[..., Result], example: tuple[Any, ...], device: str) -> None:
        arguments = map_tensors(Tensor.clone, example)
        self._inputs = tensors_in(arguments)
        self._result, self._replay = cuda_runtime.capture(lambda: function(*arguments), device)

    def __call__(self, *arguments: Any) -> Result:
        for target, source in zip(self._inputs, tensors_in(arguments), strict=True):
            target.copy_(source)
        self._replay()
        return map_tensors(Tensor.clone, self._result)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """A copy of nested tuples, lists and objects, with the function applied to each tensor."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map_tensors(function, item) for item in value)
    if not hasattr(value, "__dict__"):
        return value
    result = copy.copy(value)
    vars(result).update({name: map_tensors(function, item) for name, item in vars(value).items()})
    return result


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, value)
    return found
