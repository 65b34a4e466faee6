"""Results as files for other programs: flow images, clouds, arrays and a table of objects."""

import csv
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import EXPORT_FORMATS
from sceneflow_perception.io.cloud_files import write_pcd, write_ply
from sceneflow_perception.io.flow_files import write_flo, write_kitti_flow
from sceneflow_perception.io.late_flow import ImageResult, LateFlows
from sceneflow_perception.stream.decoding import vectors
from sceneflow_perception.stream.objects import OBJECT_TYPE, object_rows
from sceneflow_perception.stream.outputs import POINT_TYPE, scene_flow_points
from sceneflow_perception.stream.result import Result
from sceneflow_perception.writing.atomic import naming_full_disk
from sceneflow_perception.writing.marks import manifest_line, write_manifest
from sceneflow_perception.writing.output import Input, Output

_INDEX, _FLOW_INDEX, _OBJECTS = "frames.csv", "flows.csv", "objects.csv"
_COLUMNS = ["id", *(name for name in OBJECT_TYPE.names or () if name != "id")]
_INDEXED_POINT = np.dtype([*((name, POINT_TYPE[name]) for name in POINT_TYPE.names or ()), ("index", "<u4")], True)
_HEADINGS = {_INDEX: "frame,stamp_ns,dt", _FLOW_INDEX: "frame,stamp_ns,dt,camera"}
FLOW_FORMATS = {"kitti": (".png", write_kitti_flow), "flo": (".flo", write_flo)}
_CLOUD_FORMATS = {"pcd": (".pcd", write_pcd), "ply": (".ply", write_ply)}


class ResultExporter(ExitStack):
    """Writes FORMAT/000000.suffix and so on, and frames.csv and flows.csv with the stamps. A context manager."""

    def __init__(
        self, folder: str | Path, formats: Collection[str], force: bool = False, inputs: Iterable[Input] = ()
    ) -> None:
        super().__init__()
        if unknown := [name for name in formats if name not in EXPORT_FORMATS]:
            raise SceneFlowError(f"unknown export format {unknown[0]!r}; choose from {', '.join(EXPORT_FORMATS)}")
        self._output, self._formats = Output(folder, force, inputs, folder=True), set(formats)
        self._late, self._count = LateFlows(), 0

    def __enter__(self) -> Any:
        self.enter_context(self._opened())
        return self

    def write(self, result: Result) -> None:
        for ready in self._late.add(result):
            self._write(ready)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        with self._output.draft() as self._folder:
            self._folder.mkdir(exist_ok=True)
            for index, heading in _HEADINGS.items():
                self._list(index, heading)
            if "csv" in self._formats:
                self._list(_OBJECTS, ",".join(["frame", "stamp_ns", "frame_id", *_COLUMNS]))
            yield
            for result in self._late.rest():
                self._write(result)
            write_manifest(self._folder)

    def _write(self, result: Result) -> None:
        with naming_full_disk(self._output.path):
            self._list(_INDEX, self._row(result))
            if self._formats & _CLOUD_FORMATS.keys():
                self._write_files(_CLOUD_FORMATS, _cloud(result))
            if "npz" in self._formats:
                self._write_files({"npz": (".npz", _write_arrays)}, result)
            if "csv" in self._formats:
                self._write_objects(result)
            for each in (result, *result.companions):
                if each.flow.optical_flow is not None:
                    self._list(_FLOW_INDEX, f"{self._row(each)},{each.camera_name}")
                    self._write_files(FLOW_FORMATS, each.flow.optical_flow, each.camera_name)
        self._count += 1

    def _write_files(self, formats: Mapping[str, tuple[str, Callable]], content: object, camera: str = "") -> None:
        for name in self._formats & formats.keys():
            suffix, write = formats[name]
            (folder := self._folder / name / camera).mkdir(parents=True, exist_ok=True)
            write(file := folder / f"{self._count:06d}{suffix}", content)
            manifest_line(self._folder, file)  # now, so that an interrupted run ends promptly

    def _write_objects(self, result: Result) -> None:
        start = f"{self._count:06d}", result.flow.stamp_ns, result.objects_frame
        with (self._folder / _OBJECTS).open("a", newline="", encoding="utf-8") as file:
            rows = ([*start, *(str(row[name]) for name in _COLUMNS)] for row in _objects(result))
            csv.writer(file, lineterminator="\n").writerows(rows)

    def _row(self, result: Result) -> str:
        return f"{self._count:06d},{result.flow.stamp_ns},{result.flow.dt:.9f}"

    def _list(self, index: str, line: str) -> None:
        with (self._folder / index).open("a") as file:
            file.write(f"{line}\n")


def _objects(result: Result) -> np.ndarray:
    return object_rows([] if result.objects_frame is None else result.objects, result.cloud_to_objects[:3, 3])


def _write_arrays(path: Path, result: Result) -> None:
    """What the topics hold, in their frames. A slow camera's images are over their own interval."""
    flow, points, to_cloud = result.flow, scene_flow_points(result), result.camera_to_cloud
    arrays: dict[str, Any] = {
        "stamp_ns": flow.stamp_ns,
        "dt": flow.dt,
        "points": vectors(points),
        "displacement": vectors(points, "d"),
        "velocity": vectors(points, "v"),
        "moving": points["moving"],
        "object_id": points["id"],
        "indices": flow.indices,
        "ego_motion": to_cloud @ flow.ego_motion @ rigid.invert(to_cloud),
        "objects": _objects(result),
        "depth": flow.depth,
    }
    if seen := ImageResult.of(result):
        arrays |= {"optical_flow": seen.optical_flow, "moving_mask": seen.flow.moving_mask, "image_dt": seen.flow.dt}
    np.savez(path, **{name: values for name, values in arrays.items() if values is not None})


def _cloud(result: Result) -> np.ndarray:
    """The published one, with each point's row in the sweep where the result has it."""
    points, rows = scene_flow_points(result), result.flow.indices
    if rows is None:
        return points
    words = points.view("<u4").reshape(-1, POINT_TYPE.itemsize // 4)
    return np.column_stack([words, rows.astype("<u4")]).view(_INDEXED_POINT).ravel()
