#!/usr/bin/env bash
# `make ros`: install what the package needs beside a sourced ROS 2, and build it in ros2_ws. Safe to repeat.
set -euo pipefail
cd "$(dirname "$0")/../ros2_ws"
fail() { echo "make ros: $*" >&2; exit 1; }

[[ ${ROS_DISTRO:-} ]] && ros2=$(command -v ros2) ||
    fail "ROS 2 is not sourced; run \`source /opt/ros/DISTRO/setup.bash\` first, or \`make demo\` to try it without ROS"

if command -v rosdep >/dev/null; then
    rosdep install --from-paths .. --ignore-src -y ||
        echo "make ros: rosdep failed; going on, but the launch files need the packages in package.xml" >&2
fi

# rclpy is compiled for the Python that runs `ros2`, which need not be the first on the PATH.
read -ra ros_python < <(sed -n '1s/^#! *//p' "$ros2") || fail "$ros2 is not a Python script; source ROS 2's own setup.bash"
"${ros_python[@]}" -c 'import ensurepip' 2>/dev/null ||
    fail "${ros_python[*]} cannot make a venv; run \`sudo apt install python3-venv\`"
python=$PWD/.venv/bin/python
[[ -e .venv/bin/pip ]] || "${ros_python[@]}" -m venv --system-site-packages .venv
"$python" -c 'import rclpy' 2>/dev/null ||
    fail "$python cannot import rclpy; source ROS 2's setup.bash, or delete $PWD/.venv if it was made for another ROS"

# A torch that is already there stays: JetPack's, for one, cannot be had from PyPI. So does NumPy 1, for which that
# torch, cv_bridge and apt's other modules are compiled.
"$python" - >.venv/constraints.txt <<'PYTHON'
from importlib.metadata import distributions

def installed(name):
    return next((each.version for each in distributions(name=name)), "")

print(f"torch=={installed('torch')}" if installed("torch") else open("../constraints.txt").read())
print("numpy<2" if installed("numpy").startswith("1.") else "")
PYTHON
"$python" -m pip install --quiet --upgrade pip
"$python" -m pip install --constraint .venv/constraints.txt --editable .. colcon-common-extensions ||
    fail "pip failed, as above. It was told to keep to $(xargs <.venv/constraints.txt); see docs/install.md"

rm -rf {build,install}/sceneflow_perception  # colcon would keep modules that the source no longer has
# colcon writes the Python that runs it into each executable, so the nodes find the venv's libraries from any shell.
"$python" -m colcon build
echo "Built. In each shell that uses it, run: source $PWD/install/setup.bash"
