#!/usr/bin/env bash
# Try `make ros` on a stand-in for a stock Ubuntu, made from PyPI alone, so that a floor in setup.py that is too low shows.
# Usage: check_install.sh 22.04|24.04 [PYTHON]
set -euo pipefail
case ${1:-} in
22.04) version=3.10 apt=(pip==22.0.2 setuptools==59.6.0 packaging==21.3 numpy==1.21.5 matplotlib==3.5.1
    transforms3d==0.3.1 pillow==9.0.1 scipy==1.8.0 pyyaml==6.0 jinja2==3.0.3 pyparsing==2.4.7) ;;  # PyYAML 5.4 has no wheel
24.04) version=3.12 apt=(pip==24.0 setuptools==68.1.2 packaging==24.0 numpy==1.26.4
    transforms3d==0.4.1 pillow==10.2.0 scipy==1.11.4 pyyaml==6.0.1 jinja2==3.1.2 pyparsing==3.1.1) ;;
*) echo "usage: $0 22.04|24.04 [PYTHON]" >&2; exit 2 ;;
esac
python=$(command -v "${2:-python$version}") && [[ $("$python" -V) == "Python $version."* ]] ||
    { echo "Ubuntu $1 has Python $version; name one: make ros-check PYTHON_${1/./_}=PATH" >&2; exit 2; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/clone"
(cd "$(dirname "$0")/.." && git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T -) |
    tar -x -C "$work/clone"
cd "$work"
set -x

# The user site plays apt's packages: a venv with system site packages sees it, behind its own.
unset PYTHONPATH PYTHONNOUSERSITE AMENT_PREFIX_PATH COLCON_PREFIX_PATH
export PYTHONUSERBASE=$work/system
"$python" -m venv tools
tools/bin/python -m pip install --quiet --upgrade pip
tools/bin/pip install --quiet --ignore-installed --prefix system "${apt[@]}"
if [[ $1 == 24.04 ]]; then  # its matplotlib has no wheel for 3.12. That for 3.11 serves, since it must never be loaded
    tools/bin/pip install --quiet --no-deps --python-version 3.11 --target system/lib/python3.12/site-packages matplotlib==3.6.3
fi
torch_version() { "$1" -c 'import torch; print(torch.__version__, torch.__file__)' 2>/dev/null || true; }
system_torch=$(torch_version "$python")

# The Jazzy wheels play ROS. Of `ros2`, the recipe reads only the first line; and rosdep must leave this machine alone.
tools/bin/pip install --quiet --ignore-installed --prefix ros 'ros-rclpy[fastrtps]==7.1.6' \
    ros-{diagnostic,geometry,nav,sensor,visualization}-msgs==5.3.6
site=$work/ros/lib/python$version/site-packages
rm -rf "$site"/{numpy,yaml,_yaml,[Pp]y[Yy][Aa][Mm][Ll],setuptools,pkg_resources,packaging}*  # ROS takes these from apt
echo "#!$python" >ros/bin/ros2
echo "#!/bin/sh" >ros/bin/rosdep
chmod +x ros/bin/{ros2,rosdep}
export ROS_DISTRO=jazzy ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST AMENT_PREFIX_PATH=$work/ros PYTHONPATH=$site
export PATH=$work/ros/bin:$PATH LD_LIBRARY_PATH=$work/ros/lib$(printf ':%s' "$site"/ros_*.libs)

venv_python=clone/ros2_ws/.venv/bin/python
if [[ $1 == 22.04 ]]; then  # its venvs start with its own pip and setuptools
    "$python" -m venv --system-site-packages clone/ros2_ws/.venv
    $venv_python -m pip install --quiet "${apt[@]::2}"
fi
make -C clone ros
make -C clone ros >repeat.log
if grep 'Successfully installed' repeat.log | grep -v 'installed sceneflow.perception-[0-9.]*$'; then exit 1; fi

set +ux
source clone/ros2_ws/install/setup.bash
set -ux
sceneflow=clone/ros2_ws/install/sceneflow_perception/lib/sceneflow_perception/sceneflow
[[ -z $system_torch || $system_torch == "$(torch_version $venv_python)" ]]
$sceneflow simulate drive --frames 3 --size 621x188
draw_and_report() {
    $venv_python -c 'import transforms3d; assert transforms3d.quaternions.quat2mat([1, 0, 0, 0]).trace() == 3'
    $venv_python -c 'from PIL.Image import Resampling'
    $sceneflow run drive --estimator "$1" --out "$1" --video "$1.mp4" --report "$1.html"
    [[ -s $1.mp4 && -s $1.html ]]
}
draw_and_report camliflow-s
$sceneflow run drive --out mono --mode mono --camera-height 1.65
$sceneflow demo --frames 10

# `make ros` keeps NumPy 1, but the floors must also hold where a plain `pip install` brings NumPy 2.
$venv_python -m pip install --quiet --editable clone 'numpy>=2'
draw_and_report geometric
echo "make ros works on the stand-in for Ubuntu $1"
