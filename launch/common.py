"""What the launch files share. It imports nothing of the package, so `ros2 launch` needs none of its dependencies."""

from pathlib import Path

from ament_index_python.packages import get_package_share_path
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import ExecutableInPackage

from launch import LaunchContext, LaunchDescription

PACKAGE = "sceneflow_perception"
DEFAULT_TOPICS = {"image": "/camera/image_rect", "points": "/velodyne_points"}
INPUTS = {"camlidar": ("image", "camera_info", "points"), "mono": ("image", "camera_info", "odom")}

# An empty argument leaves the choice to the bag, the parameter file or the node.
ARGUMENTS = {
    "image": f"Image or CompressedImage topic. Default: the bag's, or {DEFAULT_TOPICS['image']}",
    "camera_info": "CameraInfo topic. Default: the one beside the image",
    "namespace": "Namespace of the nodes",
    "params_file": "Parameter file. Default: the one in the package's config folder",
    "estimator": "auto, or an estimator's name",
    "weights": "A network's weight file",
    "device": "auto, cpu, cuda or cuda:N",
    "quality": "high, medium or low",
    "calibration": "A camera_calibration YAML file, or a KITTI calibration file or folder",
    "bag": "A bag or KITTI folder to play",
}
MODE_ARGUMENTS = {
    "camlidar": {
        "points": f"PointCloud2 topic. Default: the bag's, or {DEFAULT_TOPICS['points']}",
        "sync": "nearest, approximate or exact",
        "lidar_to_camera": "16 numbers, row-major, that override TF",
        "time_offset": "Seconds added to LiDAR stamps",
    },
    "mono": {
        "odom": "Odometry topic, for scale. Default: the bag's, or odom",
        "camera_height": "Metres from the ground to the camera, for scale",
    },
}
SECOND_NODE_ARGUMENTS = {
    "mono_estimator": "The mono node's estimator; `estimator` is the camlidar node's",
    "mono_weights": "The mono node's weight file; `weights` is the camlidar node's",
}
SWITCHES = {
    "use_sim_time": ("false", "Follow /clock, which the bag's player then publishes"),
    "rviz": ("false", "Start RViz and flow_visualizer"),
    "loop": ("true", "Play the bag over and over"),
    "respawn": ("false", "Restart a flow node that dies, instead of ending the launch"),
}
PARAMETERS = {
    "camlidar": {"sync": str, "lidar_to_camera": str, "time_offset": float},
    "mono": {"camera_height": float},
}


def describe(*modes: str) -> LaunchDescription:
    texts = ARGUMENTS | {name: text for mode in modes for name, text in MODE_ARGUMENTS[mode].items()}
    texts |= SECOND_NODE_ARGUMENTS if len(modes) > 1 else {}
    return LaunchDescription(
        [
            *(DeclareLaunchArgument(name, default_value="", description=text) for name, text in texts.items()),
            *(DeclareLaunchArgument(name, default_value=on, description=text) for name, (on, text) in SWITCHES.items()),
            OpaqueFunction(function=actions, args=[modes]),
        ]
    )


def actions(context: LaunchContext, modes: tuple[str, ...]) -> list:
    given = dict(context.launch_configurations)
    given |= {name: switch(name, given[name]) for name in SWITCHES}
    started = [flow_node(modes[0], given)]
    if len(modes) > 1:
        second = given | {"estimator": given["mono_estimator"], "weights": given["mono_weights"]}
        started.append(flow_node(modes[1], second))
    if given["bag"]:
        started.append(player(given, subscribers=len(modes)))
    return started + (viewers(modes, given) if given["rviz"] else [])


def switch(name: str, text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ValueError(f"{name} must be true or false, got {text!r}")
    return text.lower() in ("true", "1")


def flow_node(mode: str, given: dict) -> Node:
    params_file = Path(given["params_file"] or get_package_share_path(PACKAGE) / "config" / f"{mode}.yaml").expanduser()
    if not params_file.is_file():  # launch_ros would only warn, and run on the defaults
        raise FileNotFoundError(f"params_file {params_file} does not exist")
    kinds = dict.fromkeys(("estimator", "weights", "device", "quality", "calibration"), str) | PARAMETERS[mode]
    values = {name: ParameterValue(kind(given[name]), value_type=kind) for name, kind in kinds.items() if given[name]}
    if given["bag"]:
        values["recording"] = ParameterValue(given["bag"], value_type=str)
    return Node(
        package=PACKAGE,
        executable=f"{mode}_flow",
        name=f"{mode}_flow",
        namespace=given["namespace"] or None,
        parameters=[params_file, values | sim_time(given)] if values or sim_time(given) else [params_file],
        remappings=remappings(mode, given),
        output="screen",
        respawn=given["respawn"],
        respawn_delay=2.0,
        on_exit=None if given["respawn"] else Shutdown(reason=f"{mode}_flow ended"),
    )


def sim_time(given: dict) -> dict:
    return {"use_sim_time": True} if given["use_sim_time"] else {}


def remappings(mode: str, given: dict) -> list[tuple[str, str]]:
    topics = {name: given[name] or ("" if given["bag"] else DEFAULT_TOPICS.get(name, "")) for name in INPUTS[mode]}
    if topics["image"] and not topics["camera_info"] and not given["bag"]:
        camera, slash, _ = topics["image"].removesuffix("/compressed").rpartition("/")
        topics["camera_info"] = f"{camera}{slash}camera_info"
    return [(name, topic) for name, topic in topics.items() if topic]


def player(given: dict, subscribers: int) -> ExecuteProcess:
    command = [ExecutableInPackage("sceneflow", PACKAGE), "play", "--quiet", f"--subscribers={subscribers}"]
    command += ["--loop"] * given["loop"] + ["--clock"] * given["use_sim_time"]
    return ExecuteProcess(cmd=[*command, "--", given["bag"]], name="play", output="screen")


def viewers(modes: tuple[str, ...], given: dict) -> list[Node]:
    shared = {"namespace": given["namespace"] or None, "output": "screen"}
    visualizers = [
        Node(
            package=PACKAGE,
            executable="flow_visualizer",
            name="flow_visualizer" if len(modes) == 1 else f"{mode}_flow_visualizer",
            parameters=[{"source": f"{mode}_flow"} | sim_time(given)],
            **shared,
        )
        for mode in modes
    ]
    config = get_package_share_path(PACKAGE) / "rviz" / f"{modes[0] if len(modes) == 1 else 'both'}.rviz"
    view_frame = f"{given['namespace'].strip('/')}/{modes[0]}_flow_view".lstrip("/")
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        arguments=["-d", str(config), "-f", view_frame],
        parameters=[{"use_sim_time": given["use_sim_time"]}],
        **shared,
    )
    return [*visualizers, rviz]
