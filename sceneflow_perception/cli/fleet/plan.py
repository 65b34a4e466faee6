"""From a command with several inputs to a job for each."""

import argparse
import re
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

from sceneflow_perception.cli.comparison import names_a_bag
from sceneflow_perception.cli.fleet.job import Job, Prepare
from sceneflow_perception.cli.fleet.names import identity, plain_name, recording_path, unique_names
from sceneflow_perception.cli.fleet.records import RECORDS, code_version, listed, read_record, record_file, source_state
from sceneflow_perception.cli.replay_options import settings_from
from sceneflow_perception.cli.setting_options import flag
from sceneflow_perception.cli.span_options import span_from
from sceneflow_perception.drawing.video import check_video_name
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.weights import store
from sceneflow_perception.settings.specs import MODES, SPECS
from sceneflow_perception.writing.marks import MANIFEST
from sceneflow_perception.writing.output import check_apart, check_distinct

RANKINGS = ("report", "json")  # these name the fleet's own file, and the recordings' go in a folder beside it

_OUTPUTS = ("out", "video", "export", *RANKINGS)
_FILES_TO_READ = ("truth", "boxes", "compare", "calibration", "body_mask", "weights")
_ONLY_FOR = {"outputs": "out", "format": "export"}
_NO_SETTINGS = ("input", "more_inputs", "jobs", "threads", "cluster", "force", "benchmark", "add", *_OUTPUTS)


def plan(arguments: argparse.Namespace, prepare: Prepare) -> list[Job]:
    """Whatever would fail for every input is refused here, once."""
    _check_settings(arguments)
    given = list({identity(path): path for path in (arguments.input, *arguments.more_inputs)}.values())
    inputs = _recordings(given)
    places = {kind: place_of(kind, path) for kind in _OUTPUTS if (path := getattr(arguments, kind, None))}
    names = unique_names(inputs, _owners([folder for folder, _ in places.values()]))
    settings = {kind: settings_of(arguments, kind) for kind in places}
    jobs = [
        Job(
            name,
            prepare,
            _arguments_for(path, arguments),
            {kind: folder / f"{name}{suffix}" for kind, (folder, suffix) in places.items()},
            settings,
            list(dict.fromkeys(map(" ".join, getattr(arguments, "compare", None) or ()))),
            Path.cwd(),
        )
        for name, path in zip(names, inputs, strict=True)
    ]
    outputs = [*(path for job in jobs for path in job.outputs.values()), *ranking_paths(arguments).values()]
    check_distinct(outputs)
    check_apart(outputs, [*map(recording_path, given), *_own_files(jobs)])
    return jobs


def ranking_paths(arguments: argparse.Namespace) -> dict[str, Path]:
    return {kind: path for kind in RANKINGS if (path := getattr(arguments, kind, None))}


def place_of(kind: str, path: Path) -> tuple[Path, str]:
    """The folder of the recordings' outputs, and their suffix: flow.mp4 stands for flow/NAME.mp4."""
    folder, suffix = path, ""
    if kind in RANKINGS and (not path.suffix or path.is_dir()):
        raise SceneFlowError(
            f"{flag(kind)} is the ranking's file; name one such as fleet.{kind.replace('report', 'html')}"
        )
    if kind == "out" and path.suffix in (".bag", ".db3"):
        raise SceneFlowError(f"{path}: bags are written as ROS 2 MCAP; name a folder")
    if kind == "video" and (not path.suffix or path.is_dir()):
        suffix = ".mp4"
    elif kind in (*RANKINGS, "video") or (kind == "out" and path.suffix == ".mcap"):
        folder, suffix = path.with_suffix(""), path.suffix
    if kind == "video":
        check_video_name(folder / f"NAME{suffix}")
    if folder.is_file() or any((folder / mark).exists() for mark in ("metadata.yaml", MANIFEST)):
        raise SceneFlowError(
            f"{flag(kind)} needs a folder for several recordings, and {folder} is a file, a bag or an export; "
            "choose another name"
        )
    return folder, suffix


def settings_of(arguments: argparse.Namespace, kind: str) -> dict[str, str]:
    """All that an output of this kind depends on, apart from the files that are read."""
    settings = {
        flag(name): str(value)
        for name, value in vars(arguments).items()
        if value is not None and name not in (*_NO_SETTINGS, "command") and _ONLY_FOR.get(name, kind) == kind
    }
    settings |= {"command": arguments.command, "sceneflow's version": code_version()}
    if any(getattr(arguments, name, None) for name in _FILES_TO_READ):  # their paths may be relative
        settings["current folder"] = str(Path.cwd())
    if arguments.estimator not in SPECS or SPECS[arguments.estimator].network or getattr(arguments, "compare", None):
        settings["installed weights"] = source_state(listed(store.folder().glob("*.safetensors")))
    return settings


def _check_settings(arguments: argparse.Namespace) -> None:
    if arguments.jobs is not None and arguments.jobs < 1:
        raise SceneFlowError(f"--jobs must be at least 1, got {arguments.jobs}")
    span_from(arguments)
    refusals = []
    for mode in [arguments.mode] if arguments.mode else MODES:  # each recording may tell another
        try:
            settings_from(argparse.Namespace(**vars(arguments) | {"mode": mode}))
        except SceneFlowError as error:
            refusals.append(error)
        else:
            return
    raise refusals[0]


def _recordings(paths: list[Path]) -> list[Path]:
    """A pattern such as flow/* also matches the reports, figures and videos that were written beside the bags."""
    bags = {(path.parent, plain_name(path)) for path in paths if path.is_dir() or path.suffix == ".mcap"}

    def accompanies(path: Path) -> bool:
        beside_bag = (path.parent, path.stem) in bags and path.is_file() and path.suffix != ".mcap"
        return beside_bag and (path.suffix in (".html", ".json") or record_file(path).exists())

    return [path for path in paths if not accompanies(path)]


def _owners(folders: Sequence[Path]) -> dict[str, str]:
    """The input of each name that is in use in these folders."""
    files = ((folder, file) for folder in folders for file in sorted((folder / RECORDS).glob("*.json")))
    records = (read_record(file) for folder, file in files if (folder / file.stem).exists())
    return {record.name: record.inputs[0] for record in records if record}


def _arguments_for(path: Path, arguments: argparse.Namespace) -> argparse.Namespace:
    parts = {"name": plain_name(path), "folder": str(recording_path(path).parent)}

    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return [filled(each) for each in value]
        return type(value)(re.sub(r"\{(name|folder)\}", lambda found: parts[found[1]], str(value)))

    own = copy(arguments)
    vars(own).update({name: filled(value) for name in _FILES_TO_READ if (value := getattr(arguments, name, None))})
    own.input, own.more_inputs = path, []
    return own


def _own_files(jobs: list[Job]) -> list[Path]:
    """Labels and compared bags, which belong to one recording each."""
    owners: dict[Path, Job] = {}
    for job in jobs:
        given = vars(job.arguments)
        files = [(kind, given[kind]) for kind in ("truth", "boxes") if given.get(kind)]
        files += [("compare", Path(words[0])) for words in given.get("compare") or () if names_a_bag(words)]
        for kind, path in files:
            if (other := owners.setdefault(path, job)) is not job:
                raise SceneFlowError(
                    f"{flag(kind)} gives {path} for both {other.arguments.input} and {job.arguments.input}; put "
                    "{name} or {folder} in it, or for several results of one recording give one input and --compare"
                )
    return list(owners)
