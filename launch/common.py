"""What the launch files share. Of the package it imports only the settings, which need none of its dependencies."""

from pathlib import Path

from ament_index_python.packages import get_package_share_path
from launch.actions import DeclareLaunchArgument, ExecuteProcess, GroupAction, OpaqueFunction, Shutdown
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import ExecutableInPackage

from launch import LaunchContext, LaunchDescription
from sceneflow_perception.ros.settings import NodeSettings
from sceneflow_perception.settings.parameters import Parameter
from sceneflow_perception.settings.specs import MODES, node_name
from sceneflow_perception.stream.settings import info_beside

PACKAGE = "sceneflow_perception"
DEFAULT_TOPICS = {"image": "/camera/image_rect", "points": "/velodyne_points"}

# An empty argument leaves the choice to the bag, the parameter file or the node.
TOPICS = {
    "image": f"Image or video topic. Default: the bag's, or {DEFAULT_TOPICS['image']}",
    "camera_info": "CameraInfo topic. Default: the one beside the image",
    "points": f"Cloud or LiDAR packet topic. Default: the bag's, or {DEFAULT_TOPICS['points']}",
    "odom": "Odometry topic, which is optional. Default: the bag's, or odom",
}
ARGUMENTS = {
    "bag": "A bag or KITTI folder to play",
    "namespace": "Namespace of the nodes",
    "params_file": "Parameter file, which overrides the one in the package's config folder",
}
SWITCHES = (
    Parameter("use_sim_time", False, "Follow /clock, which the bag's player then publishes"),
    Parameter("rviz", False, "Start RViz and flow_visualizer"),
    Parameter("loop", True, "Play the bag over and over"),
    Parameter("respawn", False, "Restart a flow node that dies, instead of ending the launch"),
)
PER_NODE = ("estimator", "weights")  # a further node takes these with its mode as a prefix


def describe(*modes: str) -> LaunchDescription:
    texts = {role: text for role, text in TOPICS.items() if any(role in MODES[mode] for mode in modes)} | ARGUMENTS
    for mode in modes:
        for parameter in NodeSettings.parameters(mode):
            choices = f" One of {', '.join(parameter.choices)}." if parameter.choices else ""
            texts[argument_name(parameter, mode, modes)] = f"{parameter.description}{choices}"
    texts |= {each.name: each.description for each in SWITCHES}
    defaults = dict.fromkeys(texts, "") | {each.name: str(each.default).lower() for each in SWITCHES}
    arguments = [DeclareLaunchArgument(name, default_value=defaults[name], description=texts[name]) for name in texts]
    # In a scope, or our defaults would displace those that a parent declares later, such as Nav2's `autostart`.
    return LaunchDescription([GroupAction([*arguments, OpaqueFunction(function=actions, args=[modes])])])


def argument_name(parameter: Parameter, mode: str, modes: tuple[str, ...]) -> str:
    return f"{mode}_{parameter.name}" if mode != modes[0] and parameter.name in PER_NODE else parameter.name


def actions(context: LaunchContext, modes: tuple[str, ...]) -> list:
    given = dict(context.launch_configurations)
    given |= {each.name: each.parse(given[each.name]) for each in SWITCHES}
    given |= dict.fromkeys(parents_switches(given, modes), "")
    given["recording"] = given["recording"] or given["bag"]
    started = [flow_node(mode, modes, given) for mode in modes]
    if given["bag"]:
        started.append(player(given, subscribers=len(modes)))
    return started + (viewers(modes, given) if given["rviz"] else [])


def parents_switches(given: dict, modes: tuple[str, ...]) -> set[str]:
    """Launch hands down all of a parent's arguments. One that is true or false, where ours is not, is not for us."""
    ours = {each.name for mode in modes for each in NodeSettings.parameters(mode) if type(each.default) is not bool}
    names = {name for name in ours if given[name].lower() in ("true", "false")}
    for name in sorted(names):
        get_logger(PACKAGE).warning(f"ignoring {name}:={given[name]} as a parent launch file's: ours is no switch")
    return names


def flow_node(mode: str, modes: tuple[str, ...], given: dict) -> Node:
    """The node takes the last value given: the defaults, a parent's SetParameter, params_file, the launch arguments."""
    files = [Path(given["params_file"]).expanduser()] if given["params_file"] else []
    if files and not files[0].is_file():  # launch_ros would only warn, and run on the defaults
        raise FileNotFoundError(f"params_file {files[0]} does not exist")
    texts = {each.name: given[argument_name(each, mode, modes)] for each in NodeSettings.parameters(mode)}
    values = {name: ParameterValue(text, value_type=str) for name, text in texts.items() if text} | sim_time(given)
    return Node(
        package=PACKAGE,
        executable=node_name(mode),
        name=node_name(mode),
        namespace=given["namespace"] or None,
        ros_arguments=["--params-file", str(get_package_share_path(PACKAGE) / "config" / f"{mode}.yaml")],
        parameters=[*files, values] if values else files,
        remappings=remappings(mode, given),
        output="screen",
        respawn=given["respawn"],
        respawn_delay=2.0,
        on_exit=None if given["respawn"] else Shutdown(reason=f"{node_name(mode)} ended"),
    )


def sim_time(given: dict) -> dict:
    return {"use_sim_time": True} if given["use_sim_time"] else {}


def remappings(mode: str, given: dict) -> list[tuple[str, str]]:
    topics = {role: given[role] or ("" if given["recording"] else DEFAULT_TOPICS.get(role, "")) for role in MODES[mode]}
    if topics.get("image") and not topics["camera_info"] and not given["recording"]:
        topics["camera_info"] = info_beside(topics["image"])
    return [(role, topic) for role, topic in sorted(topics.items()) if topic]


def player(given: dict, subscribers: int) -> ExecuteProcess:
    command = [ExecutableInPackage("sceneflow", PACKAGE), "play", "--quiet", f"--subscribers={subscribers}"]
    follows_clock = given["use_sim_time"] or ("use_sim_time", True) in given.get("global_params", ())
    command += ["--loop"] * given["loop"] + ["--clock"] * follows_clock
    return ExecuteProcess(cmd=[*command, "--", given["bag"]], name="play", output="screen")


def viewers(modes: tuple[str, ...], given: dict) -> list[Node]:
    shared = {"namespace": given["namespace"] or None, "output": "screen"}
    visualizers = [
        Node(
            package=PACKAGE,
            executable="flow_visualizer",
            name="flow_visualizer" if len(modes) == 1 else f"{node_name(mode)}_visualizer",
            parameters=[{"source": node_name(mode)} | sim_time(given)],
            **shared,
        )
        for mode in modes
    ]
    config = get_package_share_path(PACKAGE) / "rviz" / f"{modes[0] if len(modes) == 1 else 'both'}.rviz"
    view_frame = f"{given['namespace'].strip('/')}/{node_name(modes[0])}_view".lstrip("/")
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        arguments=["-d", str(config), "-f", view_frame],
        parameters=[sim_time(given)] if given["use_sim_time"] else None,
        **shared,
    )
    return [*visualizers, rviz]
