"""Finding the papers' data sets in a folder, and checking them before any time is spent."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.kitti_protocol import input_frames
from sceneflow_perception.evaluation.papers import DRIVING, KITTI, KITTI_RAW, KITTI_TEST, THINGS, Experiment
from sceneflow_perception.io.flying_things import PAIR_COUNTS, FlyingThings
from sceneflow_perception.io.kitti_scenes import LABEL_FOLDERS, SCENE_COUNT, find_scenes
from sceneflow_perception.settings.specs import SPECS


class DataSet(NamedTuple):
    title: str
    sign: str
    """A pattern that something in its root matches."""
    unit: str = ""
    size: int = 0


DATA_SETS = {
    THINGS: DataSet("FlyingThings3D subset, val", "val/flow*", "pairs", PAIR_COUNTS["val"]),
    DRIVING: DataSet("Driving", "frames_finalpass/*mm_focallength"),
    KITTI: DataSet("KITTI 2015, training", "training/disp_occ_0", "scenes", SCENE_COUNT),
    KITTI_TEST: DataSet("KITTI 2015, testing", "testing/image_2", "scenes", SCENE_COUNT),
    KITTI_RAW: DataSet("KITTI raw", "*/*_sync/image_02"),
}


class PaperData:
    """`root` is a data set, or holds them under any names."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise SceneFlowError(f"{root} is not a folder; name the one that holds the unpacked data sets with --data")
        self.root = root

    def find(self, name: str) -> Path | None:
        if name == KITTI_TEST:  # other benchmarks of KITTI have a testing/image_2 too
            folders: Iterable[Path] = filter(None, [self.find(KITTI)])
        else:
            folders = [self.root, *sorted(self.root.iterdir())]
        found = {each.resolve(): each for each in folders if any(each.glob(DATA_SETS[name].sign))}
        if (usual := self.root / name).resolve() in found:
            return usual
        if len(found) > 1:
            names = ", ".join(map(str, found.values()))
            raise SceneFlowError(f"several folders look like {DATA_SETS[name].title}: {names}; call one {usual}")
        return next(iter(found.values()), None)

    def lacks(self, names: Iterable[str]) -> str | None:
        """The first of these data sets that is absent, in words."""
        absent = (DATA_SETS[name] for name in names if self.find(name) is None)
        return next((f"{each.title} (a folder with {each.sign}) is not in {self.root}" for each in absent), None)

    def lacks_for(self, experiment: Experiment, network: str) -> str | None:
        """What has to be downloaded yet."""
        if (absent := self.lacks([experiment.data])) or experiment.data != KITTI_TEST:
            return absent
        scene = next(iter(find_scenes(self.folder(experiment)).values()))
        if absent_folders := [
            path for name in experiment.folders.values() if not (path := scene.folder / name).is_dir()
        ]:
            return f"{absent_folders[0]}, which the authors publish, is missing"
        if not scene.image_path(input_frames(SPECS[network])[0]).exists():
            return f"{scene.folder} lacks KITTI's multi-view extension"
        return None

    def folder(self, experiment: Experiment) -> Path:
        """The split that it is measured on."""
        root = self.find(experiment.data)
        assert root is not None
        return root / Path(DATA_SETS[experiment.data].sign).parts[0]

    def count(self, experiment: Experiment, network: str) -> int:
        """Its pairs or scenes, none of which may lack a file."""
        if experiment.data == THINGS:
            things = FlyingThings(self.folder(experiment))
            things.check(things.indices)
            return len(things.indices)
        scenes = find_scenes(self.folder(experiment)).values()
        maps = LABEL_FOLDERS if experiment.data == KITTI else experiment.folders.values()
        for scene in scenes:
            files = {scene.folder / name / scene.file_name(): "unpack its archive again" for name in maps}
            for file, remedy in (scene.image_remedies(input_frames(SPECS[network])) | files).items():
                if not file.is_file():
                    raise SceneFlowError(f"{file} is missing; {remedy}")
        return len(scenes)
