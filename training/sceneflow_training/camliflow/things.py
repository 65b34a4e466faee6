"""The FlyingThings3D subset, prepared in the layout that `sceneflow eval things` reads too."""

import io
import shutil
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.flow_files import write_kitti_flow
from sceneflow_perception.io.flying_things import PAIR_COUNTS, FlyingThings
from sceneflow_perception.io.kitti_drive import numbered_files
from sceneflow_perception.writing.atomic import staged
from sceneflow_training.camliflow.pair import Pair
from sceneflow_training.camliflow.samples import Reader, pair_data
from sceneflow_training.camliflow.settings import CamLiFlowSettings
from sceneflow_training.preparation import Sources, note_count, prepare, require_files
from sceneflow_training.task import Data

_REMEDY = "unpack all of the subset's archives into one folder"


def things_pairs(settings: CamLiFlowSettings, sources: Sources) -> Data:
    splits = [FlyingThings(sources.root, split) for split in PAIR_COUNTS]
    if splits[0].folder == splits[1].folder:
        raise SceneFlowError(f"{sources.root} is one split; name the folder that holds train and val")
    for data in splits:
        occlusion = data.files(0)["occlusion"]  # there is one for each pair too, so these show a flow file's absence
        indices = sorted({*data.indices, *numbered_files(occlusion.parent, occlusion.suffix)})
        require_files((file for index in indices for file in data.files(index).values()), _REMEDY)
        note_count(f"{data.split} pairs", len(data.indices), PAIR_COUNTS[data.split])
    training, validation = (_readers(data, sources) for data in splits)
    return pair_data(training, validation, settings)


def _readers(data: FlyingThings, sources: Sources) -> dict[str, Reader]:
    data = data if data.prepared else _prepared(data, sources)
    return {f"{data.split} pair {index}": partial(_read, data, index) for index in data.indices}


def _prepared(raw: FlyingThings, sources: Sources) -> FlyingThings:
    root, data = sources.folder("things", source=sources.root.resolve()), copy(raw)
    data.folder, data.prepared = root / raw.split, True
    files = {index: data.files(index) for index in raw.indices}
    prepare(root, {pair["flow"]: partial(_prepare_pair, raw, n, pair) for n, pair in files.items()}, sources.workers)
    require_files((file for pair in files.values() for file in pair.values()), f"delete {root} to make it again")
    return data


def _prepare_pair(raw: FlyingThings, index: int, files: dict[str, Path]) -> None:
    pair = raw.read(index)
    for role in ("image", "next_image"):
        with staged(files[role]) as draft:  # neighbouring pairs share an image
            shutil.copyfile(raw.files(index)[role], draft)
    for file in files.values():
        file.parent.mkdir(exist_ok=True)
    np.savez(files["clouds"], pc1=pair.points, pc2=pair.next_points)
    for role, values in ("displacement", pair.displacement), ("occlusion", np.packbits(pair.occluded)):
        np.save(buffer := io.BytesIO(), values)  # NumPy hides the cause of a failed write
        files[role].write_bytes(buffer.getvalue())
    with staged(files["flow"]) as draft:
        write_kitti_flow(draft, pair.flow)


def _read(data: FlyingThings, index: int) -> Pair:
    pair = data.read(index)
    frames = pair.image, pair.next_image, pair.points, pair.next_points
    return Pair(pair.camera, *frames, pair.flow, pair.displacement, occluded=pair.occluded)
