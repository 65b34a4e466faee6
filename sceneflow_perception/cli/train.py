"""`sceneflow train`: the papers' recipes, training on the simulator, and adapting to one's own recording."""

import argparse
import difflib
import logging
import math
import os
import signal
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from sceneflow_perception import interrupts
from sceneflow_perception.cli.inputs import inputs_of
from sceneflow_perception.cli.replay_options import add_replay_options, settings_from, topics_from
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.device import resolve_device

if TYPE_CHECKING:
    from sceneflow_training.recipes import Recipe

SEGMENTS = "segments"
_REPLAY_SETTINGS = ("estimator", "calibration", "rectify", "lidar_to_camera", "time_offset", "max_stamp_gap", "deskew")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", nargs="?", metavar="RECIPE", help=f"one from --list, or `{SEGMENTS}`")
    parser.add_argument("--list", action="store_true", help="list the recipes")
    parser.add_argument("--show", action="store_true", help="print the recipe's settings instead of training")
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="change settings")

    files = parser.add_argument_group("files")
    files.add_argument("--data", type=Path, metavar="DIR", help="the data set or recording to train on")
    files.add_argument("--kitti2015", type=Path, metavar="DIR", help="KITTI 2015, where it is a recipe's second set")
    files.add_argument("--weights", metavar="FILE", help="the weights to start from: a file, or an installed name")
    files.add_argument("--out", type=Path, metavar="DIR", help="the run's folder (default: runs/RECIPE)")
    files.add_argument("--cache", type=Path, metavar="DIR", help="for prepared data (default: `cache` beside --out)")
    files.add_argument("--segments", type=Path, metavar="DIR", help="SAM's label maps (default: CACHE/segments)")
    files.add_argument("--force", action="store_true", help="start afresh, instead of continuing the run in --out")

    work = parser.add_argument_group("this command's work", "A run that pauses continues when the command is repeated.")
    work.add_argument("--prepare", action="store_true", help="only check and prepare the data")
    work.add_argument("--last-stage", metavar="STAGE", help="end with this stage, whose run is then in --out itself")
    work.add_argument("--minutes", type=float, default=math.inf, help="pause after this long")
    work.add_argument("--steps", type=int, default=math.inf, help="pause after this many steps")
    work.add_argument("--checkpoint-minutes", type=float, default=10.0, help="the most to lose to a kill (default: 10)")
    work.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    work.add_argument("--triton", action="store_true", help="use the Triton kernels, on a GPU")
    work.add_argument("--workers", type=int, help="processes that prepare and load data (default: by the cores)")
    add_replay_options(parser, only=_REPLAY_SETTINGS)


def main(arguments: argparse.Namespace) -> int:
    require_training()
    is_main = os.environ.get("RANK", "0") == "0"
    logging.getLogger("sceneflow_training").setLevel(logging.INFO if is_main else logging.ERROR)
    if arguments.list:
        return _list()
    if arguments.recipe is None:
        raise SceneFlowError("name a recipe; --list shows them")
    if not (arguments.minutes > 0 and arguments.steps > 0):
        raise SceneFlowError("expected --minutes and --steps to be above 0")
    if not (arguments.checkpoint_minutes >= 0 and (arguments.workers or 0) >= 0):
        raise SceneFlowError("expected --checkpoint-minutes and --workers to be 0 or more")
    arguments.out = arguments.out or Path("runs", arguments.recipe)
    arguments.cache = arguments.cache or arguments.out.resolve().parent / "cache"
    return _segments(arguments) if arguments.recipe == SEGMENTS else _train(arguments)


def require_training(*also: str) -> None:
    modules = "sceneflow_training", "accelerate", "pydantic", "tensorboard", *also
    if missing := [module for module in modules if find_spec(module) is None]:
        raise SceneFlowError(
            f"training needs {missing[0]}; in the package's folder, run: {sys.executable} -m pip install '.[train]'"
        )


def _list() -> int:
    from sceneflow_training.recipes import RECIPES

    for recipe in RECIPES.values():
        print(f"{recipe.name:19}{recipe.summary}")
        if recipe.starts_from:
            print(f"{'':19}--weights: {recipe.starts_from}")
    print(f"{SEGMENTS:19}make the Segment Anything label maps of KITTI raw (--data) and of --kitti2015")
    return 0


def _train(arguments: argparse.Namespace) -> int:
    from sceneflow_perception.networks.weights.store import locate
    from sceneflow_training import preparation, run
    from sceneflow_training.recipes import RECIPES
    from sceneflow_training.settings import describe
    from sceneflow_training.stopping import Limits

    limits = Limits(arguments.minutes, arguments.steps, arguments.checkpoint_minutes)
    if (recipe := RECIPES.get(arguments.recipe)) is None:
        close = difflib.get_close_matches(arguments.recipe, [*RECIPES, SEGMENTS], 1)
        hint = f"did you mean {close[0]}?" if close else "--list shows them"
        raise SceneFlowError(f"there is no recipe {arguments.recipe!r}; {hint}")
    weights = locate(arguments.weights) if arguments.weights else None
    config, state = run.starting_point(recipe, weights)
    stages = recipe.configure(arguments.set, config)
    if (last := arguments.last_stage) is not None:
        if last not in stages:
            raise SceneFlowError(f"{recipe.name} has no stage {last!r}; choose {', '.join(stages)}")
        stages = dict(list(stages.items())[: list(stages).index(last) + 1])
    if arguments.show:
        for stage, settings in stages.items():
            _show(describe(settings), f"{stage}." * (len(stages) > 1))
        return 0
    _check_inputs(recipe, arguments)
    sources = preparation.Sources(
        *(arguments.cache, arguments.data, arguments.kitti2015, arguments.segments, weights),
        workers=preparation.default_workers() if arguments.workers is None else arguments.workers,
        device=resolve_device(arguments.device),
        replay=settings_from(arguments),
        topics=topics_from(arguments),
    )
    interrupts.kept.append(f"what was prepared in {arguments.cache}")
    if arguments.prepare:
        data = recipe.data(next(iter(stages.values())), sources)
        print(f"{len(data.training)} samples to train on and {len(data.validation)} for validation are ready")
        return 0
    with _kernels(arguments.triton, sources.device):
        inputs = [*inputs_of(arguments), *filter(None, [weights])]
        run.train(recipe, stages, sources, arguments.out, limits, state=state, force=arguments.force, inputs=inputs)
    if limits.signal_number:
        signal.raise_signal(limits.signal_number)
    return 0


def _kernels(triton: bool, device: str) -> AbstractContextManager[None]:
    from sceneflow_perception import ops

    if not triton:
        return nullcontext()
    if device == "cpu" or find_spec("triton") is None:
        raise SceneFlowError("--triton needs a GPU, and the Triton that comes with torch for Linux; leave it out")
    return ops.triton_kernels()


def _check_inputs(recipe: "Recipe", arguments: argparse.Namespace) -> None:
    if recipe.starts_from and not arguments.weights and (recipe.replays or not arguments.prepare):
        raise SceneFlowError(f"{recipe.name} needs --weights: {recipe.starts_from}")
    for flag in ("data", "kitti2015", "segments"):
        if getattr(arguments, flag) and flag not in recipe.inputs:
            raise SceneFlowError(
                f"{recipe.name} does not read --{flag}; leave it out (--cache is for what it prepares)"
            )
    replay_flags = [getattr(arguments, name) for name in ("mode", *_REPLAY_SETTINGS)]
    if not recipe.replays and any(value is not None for value in (*replay_flags, *topics_from(arguments).values())):
        raise SceneFlowError("a recording's topics and settings are for camliflow-adapt; leave them out")
    if "points" not in settings_from(arguments).inputs:
        raise SceneFlowError(
            f"{recipe.name} needs a camera and a LiDAR; label with camliflow, camliflow-s or geometric"
        )


def _segments(arguments: argparse.Namespace) -> int:
    require_training("transformers")
    from sceneflow_training.preparation import Sources
    from sceneflow_training.raft_msf.sam import MaskGenerator, SamSettings
    from sceneflow_training.raft_msf.segments import images_to_segment, write_label_maps
    from sceneflow_training.settings import assignments, describe, override

    settings = override(SamSettings(), assignments(arguments.set))
    if arguments.show:
        return _show(describe(settings))
    if arguments.force:
        raise SceneFlowError("label maps are never replaced; leave --force out, and choose another --segments")
    if not (arguments.data or arguments.kitti2015):
        raise SceneFlowError("name KITTI raw with --data, KITTI 2015 with --kitti2015, or both")
    device = resolve_device(arguments.device)
    if device == "cuda":
        device += f":{os.environ.get('LOCAL_RANK', 0)}"
    folder = Sources(arguments.cache, segments=arguments.segments).segment_folder
    images = images_to_segment(arguments.data, arguments.kitti2015)
    if arguments.data and folder.resolve().parent == arguments.data.resolve():
        raise SceneFlowError(f"label maps in {folder} would be read as drives of --data; choose another --segments")
    interrupts.kept.append(f"the label maps in {folder}")
    write_label_maps(images, folder, settings.origin(), partial(MaskGenerator, settings, device))
    return 0


def _show(settings: dict[str, str], prefix: str = "") -> int:
    for name, value in settings.items():
        print(f"{prefix}{name}={value}")
    return 0
