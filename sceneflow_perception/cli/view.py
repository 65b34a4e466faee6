"""`sceneflow view`: results in 3D, in an Open3D window."""

import argparse
from itertools import chain, islice
from pathlib import Path

import numpy as np

from sceneflow_perception.cli.inputs import inputs_of, open_input
from sceneflow_perception.cli.replay_options import add_source_options
from sceneflow_perception.cli.result_source import open_source
from sceneflow_perception.drawing.boxes import Trails
from sceneflow_perception.drawing.overlays import UNKNOWN_COLOR
from sceneflow_perception.drawing.top_view import TopView
from sceneflow_perception.drawing.viewer import COLORINGS, KEYS, ViewedCloud, Viewer, import_open3d
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.io.flow_files import check_picture_name, write_picture
from sceneflow_perception.stream.result import Result
from sceneflow_perception.writing.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a bag of results, or a recording to estimate on")
    parser.add_argument("--frame", type=int, default=0, metavar="N", help="the result to start at (default: 0)")
    parser.add_argument("--color", choices=COLORINGS, default=COLORINGS[0], help=f"default: {COLORINGS[0]}")
    parser.add_argument("--screenshot", type=Path, metavar="FILE", help="save the view as .png or .jpg, and exit")
    parser.add_argument("--force", action="store_true", help="replace an earlier screenshot")
    add_source_options(parser)


def main(arguments: argparse.Namespace) -> None:
    if arguments.frame < 0:
        raise SceneFlowError(f"--frame counts from 0, got {arguments.frame}")
    if arguments.screenshot:
        check_picture_name(arguments.screenshot)
    with open_input(arguments) as recording:
        screenshot = arguments.screenshot and Output(
            arguments.screenshot, arguments.force, inputs_of(arguments, recording)
        )
        import_open3d(needs_screen=not screenshot)
        results, top_view, trails = open_source(recording, arguments, progress=False).results, TopView(), Trails()
        for skipped in islice(results, arguments.frame):
            trails.follow(skipped.flow, skipped.camera_to_cloud)
        if (first := next(results, None)) is None:
            raise SceneFlowError(f"{recording.path} has no result number {arguments.frame}; choose an earlier --frame")
        scenes = (_scene(each, top_view, trails) for each in chain([first], results))
        with Viewer(scenes, arguments.color, visible=not screenshot) as viewer:
            if screenshot:
                write_picture(screenshot, viewer.picture())
            else:
                print(KEYS)
                viewer.run()


def _scene(result: Result, top_view: TopView, trails: Trails) -> ViewedCloud:
    """In level axes, so that the view stays put through results with and without a camera."""
    flow, camera, rows = result.flow, result.camera, np.isfinite(result.flow.points).all(1)
    points, colors = flow.points[rows], np.full((rows.sum(), 3), UNKNOWN_COLOR, np.uint8)
    top_view.orient(result.forward, result.up)
    if camera is not None and result.image is not None:
        seen = camera.sees(points)
        colors[seen] = at_pixels(result.image, camera.project(points[seen]))
    to_view = BODY_TO_OPTICAL @ top_view.level(result.camera_to_cloud)
    velocity = rigid.rotate(to_view, flow.velocity[rows])
    objects = [each.transformed(to_view) for each in flow.objects]
    paths = {name: rigid.apply(to_view, path) for name, path in trails.follow(flow, result.camera_to_cloud).items()}
    return ViewedCloud(rigid.apply(to_view, points), velocity, flow.moving[rows], colors, flow.dt, objects, paths)
