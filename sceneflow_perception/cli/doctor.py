"""`sceneflow doctor`: why a recording would give no results or poor ones, and its calibration as measured."""

import argparse
import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from sceneflow_perception.cli.inputs import INPUT_HELP, inputs_of, open_input
from sceneflow_perception.cli.replay_options import add_replay_options, settings_from, topics_from
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.diagnosis import diagnose
from sceneflow_perception.io.flow_files import check_picture_name, write_picture
from sceneflow_perception.io.recording import logger as recording_log
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.problems import ERROR
from sceneflow_perception.settings.specs import classical
from sceneflow_perception.writing.output import Output

_SETTINGS = ("calibration", "rectify", "lidar_to_camera", "time_offset", "max_stamp_gap", "max_delay")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help=INPUT_HELP)
    parser.add_argument(
        "--out", type=Path, metavar="PICTURE", help="where to draw the LiDAR over the image (default: NAME_overlay.png)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the findings and the measured calibration")
    parser.add_argument("--force", action="store_true", help="replace earlier outputs of sceneflow")
    add_replay_options(parser, only=_SETTINGS)


def main(arguments: argparse.Namespace) -> int:
    with ExitStack() as stack:
        recording_log.addFilter(_print_note)
        stack.callback(recording_log.removeFilter, _print_note)
        recording = stack.enter_context(open_input(arguments))
        settings, inputs = settings_from(arguments, recording), inputs_of(arguments, recording)
        if arguments.out:
            check_picture_name(arguments.out)
            Output(arguments.out, arguments.force, inputs)  # refused before the work
        picture = arguments.out or Path(f"{recording.path.resolve().stem}_overlay.png")
        findings = arguments.json and Output(arguments.json, arguments.force, [*inputs, picture])
        replay = Replay(recording, replace(settings, estimator=classical(settings.mode).name), topics_from(arguments))
        diagnosis = diagnose(replay, progress=True)
    width = max(map(len, diagnosis.facts))
    for name, value in diagnosis.facts.items():
        print(f"{name:<{width}}  {value}")
    print()
    for problem in diagnosis.problems:
        print(f"{'error' if problem.level == ERROR else 'warning'}: {problem.text}")
    if not (diagnosis.problems or recording.notes):
        print("No problems found.")
    if lines := [line for camera in diagnosis.cameras for line in camera.to_paste()]:
        wrong = any(problem for camera in diagnosis.cameras for problem in camera.problems())
        use = "for `run` or in place of the link in TF" if wrong else "which agrees with yours, so keep that"
        print(f"\nThe calibration as measured, {use}:", *lines, sep="\n  ", end="\n\n")
    if findings:
        findings.write_json(diagnosis.json(recording.notes))
    if diagnosis.overlay is not None:
        try:
            output = Output(picture, arguments.force, inputs)
        except SceneFlowError as error:
            print(f"Drew no picture (--out names it), because {error}.")
        else:
            write_picture(output, diagnosis.overlay)
            print(f"Check the calibration in {picture}: the points' colours should change at the edges of objects.")
    return int(any(problem.level == ERROR for problem in diagnosis.problems))


def _print_note(record: logging.LogRecord) -> bool:
    """A recording's notes go into the report instead of the log, and at once, as an error may follow from them."""
    print(f"warning: {record.getMessage()}")
    return False
