"""The label maps of the occlusion regularisation: one 8-bit PNG an image, in a tree parallel to the data set's."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sceneflow_perception.io.flow_files import read_image, write_image
from sceneflow_perception.io.kitti_scenes import find_scenes
from sceneflow_perception.io.outputs import staged
from sceneflow_training.preparation import require_files
from sceneflow_training.raft_msf.kitti_raw import raw_drives, stereo_frames

log = logging.getLogger(__name__)


def label_file(folder: Path, image: Path) -> Path:
    """DAY/DRIVE/image_02/data/NAME.png for KITTI raw, and training/image_2/NAME.png for KITTI 2015."""
    depth = 5 if image.parent.name == "data" else 3
    return folder.joinpath(*image.absolute().parts[-depth:]).with_suffix(".png")


def images_to_segment(raw: Path | None, kitti2015: Path | None) -> list[Path]:
    """All that can be in the middle of a clip."""
    frames = [list(stereo_frames(drive).values())[1:-1] for drive in (raw_drives(raw) if raw else [])]
    images = [image for drive in frames for pair in drive for image in pair]
    images += [
        scene.image_path(n) for scene in (find_scenes(kitti2015) if kitti2015 else {}).values() for n in (10, 11)
    ]
    require_files(images, "unpack the data set again")
    return images


def write_label_maps(
    images: Sequence[Path], folder: Path, load: Callable[[], Callable[[np.ndarray], list[np.ndarray]]]
) -> None:
    """Make the maps that are absent, with the function from an image to its masks that `load` gives.

    Under torchrun, each process takes its share.
    """
    share = images[int(os.environ.get("RANK", 0)) :: int(os.environ.get("WORLD_SIZE", 1))]
    if pending := [image for image in share if not label_file(folder, image).exists()]:
        find_masks = load()
        for file in tqdm(pending, "Segmenting", total=len(share), initial=len(share) - len(pending), disable=None):
            image = read_image(file)
            with staged(label_file(folder, file)) as draft:
                write_image(draft, label_map(find_masks(image), image.shape[:2]))
    log.info("%d label maps are in %s, %d of them new", len(share), folder, len(pending))


def label_map(masks: Sequence[np.ndarray], size: tuple[int, ...]) -> np.ndarray:
    """H×W uint8. Each pixel takes the smallest mask over it, and labels rise without gaps as masks get smaller."""
    ranks = np.zeros(size, np.int32)
    for rank, mask in enumerate(sorted((mask for mask in masks if not mask.all()), key=np.sum, reverse=True), 1):
        ranks[mask] = rank
    labels = np.unique(ranks, return_inverse=True)[1].reshape(size)
    return np.where(labels <= 255, labels, 0).astype(np.uint8)
