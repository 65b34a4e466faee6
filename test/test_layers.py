"""Imports run one way, and the heavy or optional libraries stay where they belong."""

import ast
import subprocess
import sys
from pathlib import Path

import sceneflow_perception

ROOT = Path(sceneflow_perception.__file__).parent
LAYERS = ["errors", "interrupts", "writing", "spinning", "threads", "timers", "isolation", "compiling", "problems"]
LAYERS += ["timeline", "geometry", "imaging", "frames", "drawing", "ops", "networks", "settings", "stages"]
LAYERS += ["sweep", "rigid_scene", "monocular", "flow", "calibration", "tracking", "estimators"]
LAYERS += ["stream", "io", "simulation", "evaluation", "ros", "benchmark", "cli"]


def imports():
    """(the importing layer, the imported module, the file) for every import in the package."""
    for file in ROOT.rglob("*.py"):
        layer = file.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((layer, alias.name, file) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((layer, f"{node.module}.{alias.name}", file) for alias in node.names)


def test_no_layer_imports_a_later_one():
    for layer, module, file in imports():
        if module.startswith(f"{ROOT.name}.") and not layer.startswith("__"):
            assert LAYERS.index(module.split(".")[1]) <= LAYERS.index(layer), f"{file} imports {module}"


def test_only_the_nodes_import_rclpy():
    assert {layer for layer, module, _ in imports() if module.split(".")[0] == "rclpy"} == {"ros"}


def test_the_classical_estimators_start_without_torch_or_ros():
    program = """
import sys, sceneflow_perception as sf
for name in ("geometric", "geometric-mono"):
    sf.create_estimator(name, sf.Camera(640, 480, 500, 500, 320, 240))
print(*sorted({"torch", "rclpy", "rosbags", "open3d"} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "\n"


def test_help_loads_no_estimator():
    program = "import sys, sceneflow_perception.cli.run, sceneflow_perception.cli.eval; exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_what_launch_files_import_needs_only_the_standard_library():
    program = "import sceneflow_perception.ros.settings"
    assert subprocess.run([sys.executable, "-S", "-c", program], cwd=ROOT.parent).returncode == 0
