"""The label maps of the occlusion regularisation: one 8-bit PNG an image, in a tree parallel to the data set's."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.flow_files import read_image, write_image
from sceneflow_perception.io.kitti_scenes import find_scenes
from sceneflow_perception.writing.atomic import staged
from sceneflow_perception.writing.output import Output
from sceneflow_training.preparation import require_files
from sceneflow_training.raft_msf.kitti_raw import raw_drives, stereo_frames

log = logging.getLogger(__name__)

_ORIGIN = "sam.json"


def label_file(folder: Path, image: Path) -> Path:
    """DAY/DRIVE/image_02/data/NAME.png for KITTI raw, and training/image_2/NAME.png for KITTI 2015."""
    depth = 5 if image.parent.name == "data" else 3
    return folder.joinpath(*image.absolute().parts[-depth:]).with_suffix(".png")


def images_to_segment(raw: Path | None, kitti2015: Path | None) -> list[Path]:
    """All that can be in the middle of a clip."""
    frames = [list(stereo_frames(drive).values())[1:-1] for drive in (raw_drives(raw) if raw else [])]
    images = [image for drive in frames for pair in drive for image in pair]
    scenes = find_scenes(kitti2015).values() if kitti2015 else []
    images += [scene.image_path(n) for scene in scenes for n in (10, 11)]
    require_files(images, "unpack the data set again")
    return images


def write_label_maps(
    images: Sequence[Path],
    folder: Path,
    origin: Mapping[str, str],
    load: Callable[[], Callable[[np.ndarray], list[np.ndarray]]],
) -> None:
    """Make the maps that are absent, with the function from an image to its masks that `load` gives.

    `origin` is the model and its settings, which all the maps of a folder share.
    Under torchrun, each process takes its share.
    """
    if any(folder.rglob("*.png")):
        _check_origin(folder, origin)
    record = Output(folder / _ORIGIN, force=True, inputs={image.parent for image in images})
    share = images[int(os.environ.get("RANK", 0)) :: int(os.environ.get("WORLD_SIZE", 1))]
    if pending := [image for image in share if not label_file(folder, image).exists()]:
        find_masks = load()
        record.write_json(json.dumps(dict(origin), indent=2))
        for file in tqdm(pending, "Segmenting", total=len(share), initial=len(share) - len(pending), disable=None):
            image = read_image(file)
            with staged(label_file(folder, file)) as draft:
                write_image(draft, label_map(find_masks(image), image.shape[:2]))
    log.info("%d label maps are in %s, %d of them new", len(share), folder, len(pending))


def _check_origin(folder: Path, origin: Mapping[str, str]) -> None:
    try:
        recorded = dict(json.loads((folder / _ORIGIN).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        raise SceneFlowError(
            f"{folder} holds pictures, but no {_ORIGIN} to say which model made them; choose another --segments"
        ) from None
    if changed := [f"{name}={recorded.get(name)}" for name, value in origin.items() if recorded.get(name) != value]:
        raise SceneFlowError(
            f"{folder} holds label maps made with {', '.join(changed)}; repeat that, or choose another --segments"
        )


def label_map(masks: Sequence[np.ndarray], size: tuple[int, ...]) -> np.ndarray:
    """H×W uint8. Each pixel takes the smallest mask over it, and labels rise without gaps as masks get smaller."""
    ranks = np.zeros(size, np.int32)
    for rank, mask in enumerate(sorted((mask for mask in masks if not mask.all()), key=np.sum, reverse=True), 1):
        ranks[mask] = rank
    labels = np.unique(ranks, return_inverse=True)[1].reshape(size)
    return np.where(labels <= 255, labels, 0).astype(np.uint8)
