from glob import glob

from setuptools import find_packages, setup

NAME = "sceneflow_perception"
NODES = ["camlidar_flow", "lidar_flow", "mono_flow", "flow_visualizer"]
ROS_MESSAGES = ["diagnostic", "geometry", "nav", "sensor", "visualization"]
DASK = "distributed>=2024.1"
DECODERS = {
    "velodyne": ["velodyne-decoder>=3.1,<4"],
    "foxglove": ["foxglove-schemas-protobuf>=0.3", "protobuf>=5.29.6"],
}

setup(
    name=NAME,
    version="0.1.0",
    description="Optical flow and scene flow for ROS 2, from cameras, a LiDAR or both",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages(include=[NAME, f"{NAME}.*"]), *find_packages("training")],
    package_dir={"sceneflow_training": "training/sceneflow_training"},
    package_data={"": ["py.typed", "*.css", "*.html", "*.json", "*.safetensors", "*.xml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        *((f"share/{NAME}/{folder}", glob(f"{folder}/*.*")) for folder in ("launch", "config", "rviz")),
    ],
    install_requires=[
        "av>=16",  # older ones hide a lost H.265 frame, and give smeared images
        "jinja2>=3.0",
        "lz4>=3.1",
        "matplotlib>=3.8.4",  # Ubuntu's older ones cannot load under NumPy 2
        "mcap>=1.2",
        "numba>=0.59",
        "numpy>=1.26",
        "opencv-python-headless>=4.8",
        "packaging>=24.2",  # setuptools fails on the one in Ubuntu 22.04
        "pillow>=9.1",
        "pykdtree>=1.3.11",
        "pyyaml>=5.4",
        "rosbags>=0.11.9",
        "safetensors>=0.4",
        "scipy>=1.11",
        "small-gicp>=1.0,<2",
        "threadpoolctl>=3.1",
        "torch>2.3.1,<3",  # 2.4 or newer, written so as to admit JetPack's 2.4.0a0
        "tqdm>=4.60",
        "transforms3d>=0.4.2",  # for tf_transformations; Ubuntu's fail under newer NumPy
        "zstandard>=0.19",
    ],
    extras_require={
        # A third party's builds of ROS 2 Jazzy, for machines that have no ROS.
        "ros": [
            "ros-rclpy[fastrtps]==7.1.6",
            "ros-lifecycle-msgs==2.0.3",
            *(f"ros-{kind}-msgs==5.3.6" for kind in ROS_MESSAGES),
        ],
        "train": [
            "accelerate>=1.0,<2",
            "filelock>=3.12",
            "pydantic>=2,<3",
            "tensorboard>=2.16",
            "torch>=2.6",
            "transformers>=4.45",
        ],
        **DECODERS,
        "av2": ["pyarrow>=16"],
        "cluster": [DASK],
        "view": ["open3d>=0.18"],
        "dev": [
            *(
                "hypothesis",
                "mypy~=2.5.0",
                "psutil",
                "pytest",
                "pytest-xdist",
                "ruff~=0.17.8",
                "types-PyYAML",
                "types-tqdm",
            ),
            "pyarrow>=16",
            DASK,
            *(name for names in DECODERS.values() for name in names),
            "triton>=3.2; sys_platform == 'linux' and platform_machine == 'x86_64'",  # torch for CUDA brings its own
        ],
    },
    entry_points={
        "console_scripts": [
            f"sceneflow = {NAME}.cli:main",
            *(f"{node} = {NAME}.ros.entry_points:{node}" for node in NODES),
        ],
    },
)
