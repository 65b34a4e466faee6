"""A camera's fit whose images are still being drawn on another core."""

from concurrent.futures import Future
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from sceneflow_perception.frames import SceneFlow


@dataclass(frozen=True, eq=False)
class PendingFit(SceneFlow):
    """Its points and objects are ready."""

    images: Future[tuple[np.ndarray, np.ndarray]] = field(kw_only=True)
    """The optical flow and the moving mask."""


def finished(fit: SceneFlow) -> SceneFlow:
    """With its images, for which it waits."""
    if not isinstance(fit, PendingFit):
        return fit
    optical_flow, moving_mask = fit.images.result()
    return replace(SceneFlow(**values_of(fit)), optical_flow=optical_flow, moving_mask=moving_mask)


def values_of(fit: SceneFlow) -> dict[str, Any]:
    return {each.name: getattr(fit, each.name) for each in fields(SceneFlow)}
