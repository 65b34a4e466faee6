"""Bags, data sets, videos and result files."""

from pathlib import Path

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.footage.source import FootageOptions
from sceneflow_perception.io.recording import Record, Recording, Topic
from sceneflow_perception.writing.output import Entries

__all__ = ["FootageOptions", "Record", "Recording", "Topic", "open_recording"]

EXPORT_FORMATS = ("kitti", "flo", "pcd", "ply", "npz", "csv")
_KINDS = "a bag (.mcap, .db3, .bag), a KITTI folder, a video or a folder of images"


def open_recording(path: str | Path, footage: FootageOptions | None = None) -> Recording:
    """A bag, a data set's folder, a video or a folder of images, as topics of ROS 2 messages.

    `footage` describes the camera of the last two.
    """
    # Imported here, so that the data-set readers of this package work where rosbags is not installed.
    from sceneflow_perception.io.bag import STORAGE_NAME

    path = Path(path).expanduser()
    if not path.exists():
        raise SceneFlowError(f"{path} does not exist; name {_KINDS}")
    if path.name == "metadata.yaml":
        path = path.parent
    recording = _open(path, footage or FootageOptions())
    bag_names = rf"metadata\.yaml|{STORAGE_NAME.pattern}"  # one of these would turn any other folder into a bag
    recording.sources += [Entries(each, bag_names) if each.is_dir() else each for each in (path, recording.path)]
    return recording


def _open(path: Path, footage: FootageOptions) -> Recording:
    from sceneflow_perception.io.av2_log import find_logs
    from sceneflow_perception.io.av2_recording import Av2Recording
    from sceneflow_perception.io.bag import Bag, storage_files
    from sceneflow_perception.io.footage.recording import IMAGE_NAME, VIDEO_NAME, Footage, files_named
    from sceneflow_perception.io.kitti_drive import find_drives
    from sceneflow_perception.io.kitti_recording import KittiRecording

    if path.is_file() and VIDEO_NAME.fullmatch(path.name):
        return Footage(path, footage)
    if path.is_file() and IMAGE_NAME.fullmatch(path.name):
        raise SceneFlowError(f"{path} is a single image; name the folder that holds the sequence")
    if files := storage_files(path):
        return Bag(path, files)
    if len(logs := find_logs(path)) > 1:
        raise SceneFlowError(f"{path} holds {len(logs)} Argoverse 2 logs; name one of {_listed(logs)}")
    if logs:
        return Av2Recording(logs[0])
    images = files_named(path, IMAGE_NAME)
    drives = [] if images and footage.flags else find_drives(path)
    if len(drives) == 1:
        return KittiRecording(drives[0])
    if drives:
        raise SceneFlowError(f"{path} holds {len(drives)} drives; name one of {_listed([d.path for d in drives])}")
    folders = sorted(folder for folder in path.glob("[!.]*") if folder.is_dir())
    if not footage.flags and (bags := [folder for folder in folders if storage_files(folder)]):
        raise SceneFlowError(f"{path} is a folder of bags; name one of {_listed(bags)}")
    videos = files_named(path, VIDEO_NAME)
    if len(images) > len(videos):  # a dashcam puts a thumbnail beside each clip
        return Footage(path, footage)
    if inside := videos or [folder for folder in folders if files_named(folder, IMAGE_NAME)]:
        raise SceneFlowError(f"{path} is a folder of videos or of image folders; name one of {_listed(inside)}")
    raise SceneFlowError(f"{path} holds neither a bag nor another recording; name {_KINDS}")


def _listed(paths: list[Path]) -> str:
    return ", ".join(map(str, paths[:30])) + ", ..." * (len(paths) > 30)
