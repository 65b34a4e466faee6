import os
import resource
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.streams import CAMERA, LIDAR_TO_CAMERA, MS, SPEED, START, build, drive, edited, transforms, write_bag

from sceneflow_perception.cli import main
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.results import read_results
from sceneflow_perception.stream.decoding import decode_twist
from sceneflow_perception.stream.images import decode_image
from sceneflow_perception.stream.outputs import output_types
from sceneflow_perception.stream.transforms import TransformTree


@pytest.fixture
def bag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return str(write_bag(tmp_path / "drive", drive(4)))


def counts(path):
    with open_recording(path) as recording:
        return {topic.name: topic.count for topic in recording.topics.values()}


def test_the_bag_has_the_nodes_topics_tf_and_the_source_images(bag, capsys):
    assert main(["run", bag, "--out", "out"]) == 0
    said = capsys.readouterr().out
    assert "3 results from geometric on cpu" in said
    assert "scale from: LiDAR" in said
    sources = {"/tf_static": 1, "/camera/image_raw": 4, "/camera/camera_info": 4}
    assert counts("out") == sources | {f"/camlidar_flow/{name}": 3 for name in output_types("camlidar")}
    with open_recording("out") as recording:
        assert recording.metadata.items() >= {"sceneflow_format": "1", "estimator": "geometric"}.items()
        assert decode_twist(recording.first("/camlidar_flow/ego_motion"))[0] == pytest.approx(SPEED, rel=0.03)


def test_mono_says_where_its_scale_came_from(bag, capsys):
    assert main(["run", bag, "--out", "out.mcap", "--mode", "mono", "--camera-height", "1.6"]) == 0
    assert "height" in capsys.readouterr().out.partition("scale from:")[2]
    assert counts("out.mcap")["/mono_flow/depth"] >= 2


@pytest.mark.parametrize(
    ("missing", "mode", "outputs"),
    [(["image", "camera_info"], "lidar", {"scene_flow", "ego_motion", "interval"}), (["points"], "mono", {"depth"})],
)
def test_a_recording_with_one_kind_of_sensor_tells_the_mode(tmp_path, capsys, missing, mode, outputs):
    path = str(write_bag(tmp_path / "drive", [entry for entry in drive() if entry[0] not in missing]))
    assert main(["run", path, "--out", str(tmp_path / "out"), *["--camera-height=1.6"] * (mode == "mono")]) == 0
    written = {name.removeprefix(f"/{mode}_flow/") for name in counts(tmp_path / "out") if "_flow/" in name}
    assert outputs <= written == output_types(mode).keys()
    assert "ignores" not in "".join(capsys.readouterr())
    assert main(["doctor", path]) == 0


def test_video_report_and_files(bag, tmp_path):
    outputs = ["--video", "flow.mp4", "--report", "report.html", "--export", "files"]
    assert main(["run", bag, *outputs]) == 0
    assert cv2.VideoCapture("flow.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 3
    assert "geometric" in (tmp_path / "report.html").read_text()
    assert {file.suffix for file in (tmp_path / "files").glob("*/000002.*")} == {".png", ".flo", ".pcd", ".ply", ".npz"}
    arrays, table = np.load("files/npz/000002.npz"), np.genfromtxt("files/objects.csv", delimiter=",", names=True)
    (board,), row = arrays["objects"], table[-1]
    assert (row["frame"], row["id"], row["x"]) == (2, board["id"], pytest.approx(board["x"]))
    velocity = np.median(arrays["velocity"][arrays["object_id"] == board["id"]], 0)
    assert abs(row["vy"]) == pytest.approx(3, abs=0.3) and velocity[1] == pytest.approx(row["vy"], abs=0.3)


def test_chosen_outputs_in_a_frame_that_only_odometry_leads_to_are_read_back(tmp_path):
    poses = [rigid.from_vectors([0, 0, 0], [50 + SPEED * index / 10, 0, 0]) for index in range(4)]
    odometry = [
        ("odom", build.odometry(build.header(START + i * 100 * MS, "odom"), "camera", each @ BODY_TO_OPTICAL.T))
        for i, each in enumerate(poses)
    ]
    path, out = write_bag(tmp_path / "drive", [*drive(4), *odometry]), tmp_path / "out"
    assert main(["run", str(path), "--out", str(out), "--target-frame=odom", "--outputs", "objects,moving_points"]) == 0
    topics = {name.removeprefix("/camlidar_flow/") for name in counts(out)}
    assert topics == {"objects", "moving_points", "ego_motion", "interval", "/tf", "/tf_static"}
    with open_recording(out) as recording:
        *_, result = read_results(recording, "/camlidar_flow")
    assert result.objects_frame == "odom"
    assert result.objects[0].centre[0] - result.flow.objects[0].centre[0] == pytest.approx(50.5, abs=0.5)


def test_a_given_extrinsics_replaces_the_recorded_one_in_the_bag(tmp_path):
    wrong = edited(drive(2), "tf_static", lambda _: transforms(0, ("camera", "lidar", np.eye(4))))
    path, extrinsics = write_bag(tmp_path / "drive", wrong), " ".join(map(str, LIDAR_TO_CAMERA.ravel()))
    assert main(["run", str(path), "--out", str(tmp_path / "out"), "--lidar-to-camera", extrinsics]) == 0
    tree = TransformTree()
    with open_recording(tmp_path / "out") as recording:
        for record in recording.messages(["/tf_static"]):
            assert record.time_ns == START
            for link in record.message.transforms:
                tree.add(link, static=True)
    np.testing.assert_allclose(tree.lookup("camera", "lidar", START), LIDAR_TO_CAMERA, atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "nothing to write"),
        ("--out out --outputs depth", "no output 'depth'; choose from"),
        ("--video a.mp4 --outputs objects", "pass --out"),
        ("--out out --start 60", "earlier --start"),
        ("--out drive", "destroy the input"),
        ("--out drive --force", "destroy the input"),
        ("--out out --video out/flow.mp4", "lies in"),
        ("--out out --camera-height 1", "does not apply to camlidar"),
        ("--out out --mode lidar --calibration a.yaml", "does not apply to lidar"),
        ("--out out --image camera/image_raw --image /camera/image_raw", "given twice"),
        ("--out out --mode mono --image /a --image /b", "does not apply to mono"),
        ("--out out --estimator camliflow", "weights"),
        ("--out out --calibration absent.yaml", "does not exist"),
        ("--out out --video flow.mp4 --export files --max-stamp-gap 0.001 --coverage camera", "max_stamp_gap"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(bag, tmp_path, capsys, flags, cause):
    assert main(["run", bag, *flags.split()]) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["drive"]


def test_an_output_is_replaced_only_when_asked(bag, capsys):
    write_bag("out", drive(1))
    assert main(["run", bag, "--out", "out"]) == 1
    assert "--force" in capsys.readouterr().err
    assert counts("out")["/lidar/points"] == 1
    assert main(["run", bag, "--out", "out", "--force"]) == 0
    assert counts("out")["/camlidar_flow/scene_flow"] == 3


def test_the_color_scale_reaches_the_video_and_the_report(bag, tmp_path):
    saturations = []
    for scale in ("0.01", "1"):
        assert main(["run", bag, "--video=a.mp4", "--report=a.html", "--color-scale", scale, "--force"]) == 0
        picture = cv2.VideoCapture("a.mp4").read()[1]
        height, width = picture.shape[:2]
        saturations.append(np.median(cv2.cvtColor(picture[-height // 3 :, : width // 2], cv2.COLOR_BGR2HSV)[..., 1]))
        assert f"full colour at {float(scale) * CAMERA.width:.0f} px" in (tmp_path / "a.html").read_text()
    assert saturations[0] > 5 * saturations[1]


def test_convert_counts_what_it_wrote(bag, tmp_path, capsys):
    file = tmp_path / "drive/drive.mcap"
    content = file.read_bytes()
    start = content.index(b"\x06\0\0\0lidar\0", len(content) // 2)  # a sweep's frame name, with its length
    file.write_bytes(content[:start] + b"\xff" * 4 + content[start + 4 :])
    assert main(["convert", bag, "out"]) == 0
    assert counts("out")["/lidar/points"] == 3 and "PointCloud2): 3, without 1 that" in capsys.readouterr().out


def test_messages_that_claim_a_huge_size_are_skipped_and_reported_under_a_memory_cap(tmp_path):
    def as_jpeg(image, claim=b""):
        data = bytearray(cv2.imencode(".jpg", decode_image(image))[1])
        size = data.index(b"\xff\xc0") + 5
        data[size : size + len(claim)] = claim
        kind = "sensor_msgs/msg/CompressedImage"
        return build.new(kind, header=image.header, format="jpeg", data=np.frombuffer(data, np.uint8))

    first, header = dict(drive(1)), build.header(START + 50 * MS, "camera")
    image = as_jpeg(replace(first["image"], header=header), claim=(32_000).to_bytes(2, "big") * 2)  # 3 GB
    points = replace(first["points"], header=header, width=2**31)
    path = write_bag(tmp_path / "drive", [*edited(drive(), "image", as_jpeg), ("image", image), ("points", points)])
    finished = subprocess.run(
        [sys.executable, "-m", "sceneflow_perception", "run", path, "--out", tmp_path / "out", "--estimator=geometric"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "2"},  # each thread reserves memory
        capture_output=True,
        text=True,
    )
    assert "32000x32000 is over the limit" in finished.stdout, finished.stderr
    assert "2,147,483,648 points is over the limit" in finished.stdout
    assert counts(tmp_path / "out")["/camlidar_flow/scene_flow"] == 2


def test_a_bag_of_objects_alone_is_not_blamed_for_its_points(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["simulate", "sim", "--frames", "3", "--size", "64x32", "--beams", "16"]) == 0
    assert main(["run", "sim", "--mode", "lidar", "--out", "out", "--outputs", "objects"]) == 0
    assert main(["eval", "bag", "out", "--truth", "sim"]) == 0
    said = capsys.readouterr().out
    assert "points are not scored" in said and "Ghosts" in said
    assert not any(word in said for word in ("Absent", "absent", "Recall", "Ghost clusters"))
