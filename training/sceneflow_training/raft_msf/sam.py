"""Segment Anything's automatic masks: prompt a grid of points on the image and on crops of it, and keep the best.

`transformers` has a pipeline for this, but that needs torchvision.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.writing.marks import manifest_line
from sceneflow_training.settings import Share, describe

_MEAN, _DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_CROP_OVERLAP = 512 / 1500  # of the shorter side, in the first layer of crops
_EDGE = 20  # pixels from a crop's border within which a mask counts as cut off
_MAX_BOX_OVERLAP = 0.7
_PROMPTS_AT_ONCE = 32


@dataclass(frozen=True)
class SamSettings:
    """The defaults are the paper's."""

    model: str = "facebook/sam-vit-huge"
    """A name on Hugging Face, or a folder."""
    points_per_side: Annotated[int, Field(gt=0, le=256)] = 32
    min_predicted_iou: float = 0.86
    min_stability: Share = 0.92
    crop_layers: Annotated[int, Field(le=3)] = 1
    """Layer n has 4ⁿ crops, each with half the points per side of the layer before."""
    min_area: int = 100
    """Pixels, below which a mask's islands are removed and its holes filled."""

    def origin(self) -> dict[str, str]:
        """What the label maps depend on. A model in a folder is known by its content, wherever that lies."""
        folder = Path(self.model)
        files = [file for file in sorted(folder.glob("*")) if file.suffix in (".json", ".safetensors", ".bin")]
        content = "; ".join(manifest_line(folder, file).decode() for file in files)
        return describe(self) | ({"model": f"a folder of ({content})"} if content else {})


class _Candidate(NamedTuple):
    mask: np.ndarray
    score: float


class MaskGenerator:
    def __init__(self, settings: SamSettings, device: str) -> None:
        from transformers import SamModel  # takes seconds

        self._settings, self._device = settings, device
        try:
            loaded: Any = SamModel.from_pretrained(settings.model, output_loading_info=True)
        except (OSError, ValueError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise SceneFlowError(
                f"cannot load {settings.model} ({reason}); set model to a SAM's name or folder"
            ) from None
        model, report = loaded
        if report["missing_keys"]:
            raise SceneFlowError(f"{settings.model} is not a Segment Anything model; try facebook/sam-vit-base")
        self._model = model.to(device).eval()
        self._side = model.config.vision_config.image_size

    @torch.no_grad()
    def __call__(self, image: np.ndarray) -> list[np.ndarray]:
        """H×W bool masks of an H×W×3 RGB image. They may overlap."""
        found = []
        for layer, window in _crops(image.shape[0], image.shape[1], self._settings.crop_layers):
            candidates = list(self._candidates(image, window, max(1, self._settings.points_per_side >> layer)))
            found += [_Candidate(mask, layer) for mask in _distinct(candidates)]  # a smaller crop sees more detail
        cleaned = ((_without_specks(mask, self._settings.min_area), mask) for mask in _distinct(found))
        return _distinct([_Candidate(new, np.array_equal(new, old)) for new, old in cleaned])

    def _candidates(self, image: np.ndarray, window: tuple[slice, slice], per_side: int) -> Iterator[_Candidate]:
        crop, settings = image[window], self._settings
        embedding, (height, width) = self._embed(crop)
        steps = (torch.arange(per_side, device=self._device) + 0.5) / per_side
        for prompts in torch.cartesian_prod(steps * width, steps * height).split(_PROMPTS_AT_ONCE):
            output = self._model(image_embeddings=embedding, input_points=prompts[None, :, None], multimask_output=True)
            scores, coarse = output.iou_scores.flatten(), output.pred_masks.flatten(0, 2)
            good = scores > settings.min_predicted_iou
            for score, logits in zip(scores[good].tolist(), coarse[good], strict=True):
                logits = functional.interpolate(logits[None, None], (self._side, self._side), mode="bilinear")
                logits = functional.interpolate(logits[..., :height, :width], crop.shape[:2], mode="bilinear")[0, 0]
                if (logits > 1).sum() >= settings.min_stability * (logits > -1).sum():
                    mask = np.zeros(image.shape[:2], bool)
                    mask[window] = (logits > 0).cpu().numpy()
                    if mask.any() and not _is_cut_off(mask, window):
                        yield _Candidate(mask, score)

    def _embed(self, image: np.ndarray) -> tuple[Tensor, tuple[int, int]]:
        """The model takes a square, which the image fills from the top left. Also returns the size of that part."""
        height, width = (max(1, round(length * self._side / max(image.shape[:2]))) for length in image.shape[:2])
        resized = np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
        pixels = torch.tensor((resized - _MEAN) / _DEVIATION, dtype=torch.float32, device=self._device).movedim(-1, 0)
        square = functional.pad(pixels, (0, self._side - width, 0, self._side - height))
        return self._model.get_image_embeddings(square[None]), (height, width)


def _crops(height: int, width: int, layers: int) -> Iterator[tuple[int, tuple[slice, slice]]]:
    for layer in range(layers + 1):
        count = 2**layer
        overlap = int(_CROP_OVERLAP * min(height, width) * 2 / count)
        spans = []
        for side in (height, width):
            length = math.ceil((overlap * (count - 1) + side) / count)
            starts = ((length - overlap) * index for index in range(count))
            spans.append([slice(start, min(start + length, side)) for start in starts])
        yield from ((layer, (rows, columns)) for rows, columns in product(*spans))


def _is_cut_off(mask: np.ndarray, window: tuple[slice, slice]) -> bool:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    box, (rows, columns) = np.array([left, top, left + width, top + height]), window
    at_crop = np.abs(box - (columns.start, rows.start, columns.stop, rows.stop)) <= _EDGE
    at_image = np.abs(box - (0, 0, *mask.shape[::-1])) <= _EDGE
    return bool((at_crop & ~at_image).any())


def _distinct(candidates: list[_Candidate]) -> list[np.ndarray]:
    """Of masks with much the same box, the one with the highest score."""
    boxes = [cv2.boundingRect(mask.view(np.uint8)) for mask, _ in candidates]
    scores = [1.0 + score for _, score in candidates]  # OpenCV drops a score of 0
    return [candidates[index].mask for index in cv2.dnn.NMSBoxes(boxes, scores, 0, _MAX_BOX_OVERLAP)]


def _without_specks(mask: np.ndarray, min_area: int) -> np.ndarray:
    """Small holes filled and small islands removed, but never the largest."""
    _, holes, statistics, _ = cv2.connectedComponentsWithStats((~mask).view(np.uint8))
    mask = mask | (statistics[:, cv2.CC_STAT_AREA] < min_area)[holes.astype(np.intp)]
    _, islands, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = statistics[:, cv2.CC_STAT_AREA]
    return mask & (areas >= min(min_area, areas[1:].max()))[islands]
