"""Bags, data sets and result files."""

from pathlib import Path

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.recording import Record, Recording, Topic
from sceneflow_perception.writing.output import Entries

__all__ = ["Record", "Recording", "Topic", "open_recording"]


def open_recording(path: str | Path) -> Recording:
    """A ROS 2 bag, a ROS 1 bag, or a KITTI raw or tracking folder, as topics of ROS 2 messages."""
    # Imported here, so that the data-set readers of this package work where rosbags is not installed.
    from sceneflow_perception.io.bag import STORAGE_NAME

    path = Path(path).expanduser()
    if not path.exists():
        raise SceneFlowError(f"{path} does not exist; name a bag or a KITTI folder")
    if path.name == "metadata.yaml":
        path = path.parent
    recording = _open(path)
    bag_names = rf"metadata\.yaml|{STORAGE_NAME.pattern}"  # one of these would turn a KITTI folder into a bag too
    recording.sources += [Entries(each, bag_names) if each.is_dir() else each for each in (path, recording.path)]
    return recording


def _open(path: Path) -> Recording:
    from sceneflow_perception.io.bag import Bag, storage_files
    from sceneflow_perception.io.kitti_drive import find_drives
    from sceneflow_perception.io.kitti_recording import KittiRecording

    if files := storage_files(path):
        return Bag(path, files)
    drives = find_drives(path)
    if len(drives) == 1:
        return KittiRecording(drives[0])
    if drives:
        raise SceneFlowError(f"{path} holds {len(drives)} drives; name one of {', '.join(str(d.path) for d in drives)}")
    if bags := sorted(str(folder) for folder in path.iterdir() if folder.is_dir() and storage_files(folder)):
        raise SceneFlowError(f"{path} is a folder of bags; name one of {', '.join(bags)}")
    raise SceneFlowError(f"{path} holds neither a bag (.mcap, .db3, .bag) nor a KITTI raw or tracking drive")
