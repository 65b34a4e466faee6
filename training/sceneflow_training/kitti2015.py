"""The labelled scenes of KITTI 2015, on which both networks train and are validated."""

from collections.abc import Sequence
from pathlib import Path

from sceneflow_perception.io.kitti_scenes import SCENE_COUNT, KittiScene, find_scenes
from sceneflow_training.preparation import note_count, require_files

_LABELS = ("disp_occ_0", "disp_occ_1", "flow_occ")


def labelled_scenes(root: Path, frames: Sequence[int], stereo: bool = False) -> list[KittiScene]:
    """The scenes under `root`, once their labels, their calibration and those frames are known to be there."""
    found = find_scenes(root)
    folder = next(iter(found.values())).folder
    # Those with labels too, or a scene that has lost its image would go unnoticed.
    indices = {*found, *(int(file.name[:6]) for file in (folder / "flow_occ").glob("[0-9]" * 6 + "_10.png"))}
    scenes = [KittiScene(folder, index) for index in sorted(indices)]
    labels = (scene.folder / name / scene.file_name() for scene in scenes for name in _LABELS)
    require_files(labels, "name the root of KITTI 2015's scene flow archive, unpacked whole")
    images = (scene.image_path(n, bool(right)) for scene in scenes for n in frames for right in range(1 + stereo))
    require_files(images, "frames 10 and 11 come with the scene flow archive, the others with its multi-view extension")
    for scene in scenes:
        _ = scene.camera  # reads the calibration
    note_count("KITTI 2015 scenes", len(scenes), SCENE_COUNT)
    return scenes
