"""A flow node's parameters. Launch files import this, so it needs only the standard library."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from sceneflow_perception.settings.parameters import setting
from sceneflow_perception.settings.specs import MODES, node_name
from sceneflow_perception.stream.settings import Settings


@dataclass(frozen=True)
class NodeSettings(Settings):
    sync: str = setting(
        "nearest",
        "How images and sweeps are paired: by nearest stamp, or by message_filters' approximate or exact policy.",
        choices=("nearest", "approximate", "exact"),
        needs="image points",
    )
    recording: str = setting(
        "", "A bag or KITTI folder that will be played. It supplies the inputs' topics, static transforms and settings."
    )
    autostart: bool = setting(True, "Configure and activate at once; false leaves both to a lifecycle manager.")


def parameter_file(mode: str) -> str:
    """The text of config/MODE.yaml."""
    lines = [
        "# The defaults. Copy this file and pass it as params_file:=FILE; launch arguments override it.",
        f"/**/{node_name(mode)}:  # in any namespace",
        "  ros__parameters:",
    ]
    for parameter in NodeSettings.parameters(mode):
        lines += [f"    # {parameter.description}", f"    {parameter.name}: {json.dumps(parameter.default)}"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for each in MODES:
        Path(sys.argv[1], f"{each}.yaml").write_text(parameter_file(each))
