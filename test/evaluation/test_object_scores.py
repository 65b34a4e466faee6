"""Movers counted one by one, on a street of boxes whose every figure can be worked out by hand."""

import json
from dataclasses import replace

import numpy as np
import pytest

from sceneflow_perception.cli import main
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.drive import DriveEvaluation
from sceneflow_perception.evaluation.report import render_report
from sceneflow_perception.evaluation.truth import find_truth, truth_from_boxes
from sceneflow_perception.frames import MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.bag_writer import BagWriter
from sceneflow_perception.io.box_csv import read_box_csv
from sceneflow_perception.io.kitti_boxes import read_tracklets
from sceneflow_perception.stream.messages import rosbags_messages
from sceneflow_perception.stream.result import Result

SWEEPS, START = 9, 1_700_000_000 * 10**9
STAMPS = [START + index * 10**8 for index in range(SWEEPS)]
EGO = np.array([5.0, 0, 0])
THINGS = {  # id: class, centre, size, velocity
    1: ("Car", (25, 4, 0), (4, 2, 1.6), (-8, 0, 0)),
    2: ("Pedestrian", (8, -3, 0), (0.6, 0.6, 1.6), (0, 1.5, 0)),
    3: ("Shopping trolley", (-12, 0, 0), (1, 0.6, 1.6), (1, 0, 0)),
    4: ("Van", (15, -9, 0), (5, 2, 1.6), (0, 0, 0)),
}
COUNT = 200
SHAPE = np.random.default_rng(0).uniform(-0.3, 0.5, (COUNT, 3))
HEADER = "stamp_ns,id,class,x,y,z,length,width,height,yaw"


def centre(name, index):
    return THINGS[name][1] + (THINGS[name][3] - EGO) * index / 10


def sweep(index):
    return np.concatenate([centre(name, index) + SHAPE * THINGS[name][2] for name in THINGS]).astype(np.float32)


def listed(name, index):
    return MovingObject(name, centre(name, index), np.float64(THINGS[name][3]), np.eye(3), np.float64(THINGS[name][2]))


def perfect(index):
    velocity, ids = np.repeat([thing[3] for thing in THINGS.values()], COUNT, 0), np.repeat([1, 2, 3, 0], COUNT)
    fields = sweep(index), np.float32(velocity - EGO) / 10, ids > 0, None, rigid.compose(np.eye(3), -EGO / 10)
    objects = tuple(listed(name, index) for name in (1, 2, 3))
    return SceneFlow(STAMPS[index], 0.1, None, *fields, object_id=ids, objects=objects)


def rows(shift=lambda name, index: 0, indices=range(SWEEPS)):
    return [
        ",".join(map(str, [STAMPS[index], name, kind, *centre(name, index) + shift(name, index), *size, 0]))
        for index in indices
        for name, (kind, _, size, _) in THINGS.items()
    ]


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    build = rosbags_messages()
    with BagWriter(path := tmp_path_factory.mktemp("street") / "bag") as bag:
        for index, stamp in enumerate(STAMPS):
            link = build.transform(build.header(stamp, "odom"), "lidar", rigid.compose(np.eye(3), EGO * index / 10))
            bag.write("/tf", build.new("tf2_msgs/msg/TFMessage", transforms=[link]), stamp)
            points = sweep(index).view([(axis, "<f4") for axis in "xyz"]).ravel()
            bag.write("/points", build.cloud(build.header(stamp, "lidar"), points))
    return path


@pytest.fixture
def score(bag, tmp_path):
    def run(edit=lambda flow, index: {}, lines=None, frame="lidar"):
        (tmp_path / "boxes.csv").write_text("\n".join(lines or [HEADER, *rows()]))
        with open_recording(bag) as recording:
            evaluation = DriveEvaluation("bag", truth_from_boxes(recording, tmp_path / "boxes.csv"))
            for index in range(SWEEPS - 1):
                flow = replace(perfect(index), **edit(perfect(index), index))
                evaluation.add(Result(flow, None, None, None, "lidar", objects_frame=frame))
            return evaluation.finish("oracle")

    return run


def faults(card):
    return {(fault["kind"], fault["subject"], fault["frames"]) for fault in card.faults}


def test_a_perfect_result_has_no_fault_and_a_trolley_is_a_class_of_its_own(score):
    card = score()
    expected = {"movers": 24, "tracked": 1, "found": 1, "id_switches": 0, "false_objects": 0, "false_movers": 0}
    expected |= {"object_error": 0, "mover_error": 0, "epe3d": 0, "moving_f1": 1}
    assert {key: card.metrics[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    document = json.loads(card.json())
    assert document["version"] == 1 and document["faults"] == [] and next(iter(document["metrics"])) == "movers"
    assert list(document["by_class"]) == ["person", "shopping_trolley", "vehicle"]
    assert [band["movers"] for band in document["by_range"].values()] == [8, 11, 5, 0]


def test_a_lost_walker_and_a_ghost_lead_the_summary_and_the_report(score):
    def edit(flow, index):
        walker, van = flow.object_id == 2, flow.object_id == 0
        step = np.where(walker[:, None], -EGO / 10, flow.displacement + van[:, None] * [1, 0, 0] * (index == 3))
        ghost = [replace(listed(4, index), velocity=np.array([10.0, 0, 0]))] * (index == 3)
        moving = (flow.moving & ~walker) | (van & (index == 3))
        return {"displacement": np.float32(step), "moving": moving, "objects": (*flow.objects[::2], *ghost)}

    card = score(edit)
    expected = {"tracked": 2 / 3, "static": 1 / 3, "false_objects": 1 / 8, "false_movers": 1 / 8}
    assert {key: card.metrics[key] for key in expected} == pytest.approx(expected)
    classes, ranges = (each.groups for each in card.breakdowns)
    assert (classes["person"]["tracked"], classes["person"]["mover_error"]) == pytest.approx((0, 1), abs=1e-4)
    assert ranges["10-20 m"]["false_objects"] == 1 / 8 and ranges["0-10 m"]["false_objects"] == 0
    assert faults(card) == {("missed", "person 2", 8), ("ghost", "object 4", 1)}
    assert [title.split(", ")[1] for title, _ in card.worst] == ["missed: person 2", "ghost: object 4"]
    text, page = card.text(), render_report(card)
    assert text.index("Tracked") < text.index("0.30 s, ghost: object 4, 16 m ahead right") < text.index("EPE3D")
    assert page.index("Tracked") < page.index("missed: person 2") < page.index("EPE3D")
    assert page.count("data:image/jpeg") == 6


def test_id_switches_splits_and_wrong_velocities_are_counted(score):
    def edit(flow, index):
        car, walker, trolley = flow.objects
        half = [replace(car, id=8, centre=car.centre + np.array([1.5, 0, 0]))] * (index < 2)
        walker = replace(walker, id=2 if index < 4 else 9, velocity=walker.velocity + np.array([0.2, 0, 0]))
        return {"objects": (car, *half, walker, replace(trolley, velocity=-trolley.velocity))}

    card = score(edit)
    assert [card.metrics[key] for key in ("id_switches", "split", "object_error")] == pytest.approx(
        [1 / 24, 2 / 24, 0.2]
    )
    assert faults(card) == {
        ("id switch", "person 2", 1),
        ("split", "vehicle 1", 2),
        ("mis-measured", "shopping_trolley 3", 8),
    }


def test_results_that_were_recorded_without_objects_are_scored_by_their_points(score):
    card = score(lambda flow, index: {"objects": (), "moving": flow.moving & (flow.object_id != 1)}, frame=None)
    assert np.isnan(card.metrics["tracked"]) and card.metrics["found"] == pytest.approx(2 / 3)
    assert faults(card) == {("missed", "vehicle 1", 8)}


def test_a_parked_vans_drifting_box_is_no_mover(score):
    drifting = rows(lambda name, index: np.array([0, 0.12 * index * (name == 4), 0]))
    assert score(lines=[HEADER, *drifting]).metrics["movers"] == 24
    assert score(lines=[f"{HEADER},confirmed", *(f"{row},1" for row in drifting)]).metrics["movers"] == 32


def test_boxes_may_be_sparse_and_in_another_frame(score):
    in_odom = rows(lambda name, index: EGO * index / 10, range(0, SWEEPS, 4))
    card = score(lines=[f"{HEADER},frame_id", *(f"{row},odom" for row in in_odom)])
    assert [card.metrics[key] for key in ("movers", "tracked", "epe3d")] == pytest.approx([6, 1, 0], abs=1e-4)
    assert "no ground truth with the result's stamp (6 frames)" in card.notes[0]


def test_without_labels_short_lived_and_erratic_tracks_are_shown():
    evaluation = DriveEvaluation("bag")
    for index in range(SWEEPS):
        car, walker, trolley = (flow := perfect(index)).objects
        wire = replace(listed(4, index), velocity=np.array([20.0, 0, 0]))
        walker = replace(walker, velocity=walker.velocity + np.array([4, 0, 0]) * (index == 5))
        objects = (car, walker, wire, *[trolley] * (index in (2, 3, 5)))
        evaluation.add(Result(replace(flow, objects=objects), None, None, None, "lidar"))
    card = evaluation.finish("oracle")
    assert [card.metrics[key] for key in ("tracks", "short_lived_tracks", "erratic_tracks")] == [4, 1, 2]
    assert faults(card) == {("short-lived", "object 3", 1), ("erratic", "object 2", 2), ("erratic", "object 4", 4)}
    assert len(card.worst[0][1]()) == 3 and "seen for only 0.3 s" in card.text()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy labels\r\n\r\nTrack ID;Label;Stamp (s);X;Y;Z;Length [m];Width;Height;Yaw\r\n"
        "a;car;1700000000,12;1,5;2;0;4;2;1,5;0,5\r\n;;;;;;;;;\r\n",
        '"sweep", "id", x, y, z, length, width, height, yaw, note\n1, "a", 1.5, 2, 0, 4, 2, 1.5, 0.5, "red, slow"',
    ],
)
def test_a_csv_as_people_save_it_gives_the_same_box(tmp_path, text):
    (tmp_path / "b.csv").write_bytes(text.encode())
    ((stamp, labels),) = read_box_csv(tmp_path / "b.csv", STAMPS).items()
    box = labels.boxes["a"]
    assert (stamp, box.kind, box.size.tolist()) == (STAMPS[1], "vehicle", [4, 2, 1.5])
    np.testing.assert_allclose(box.pose, rigid.from_vectors([0, 0, 0.5], [1.5, 2, 0]))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER.replace(",yaw", "")], "has no column yaw"),
        ([HEADER, "0.1,a,car,1,2,0,4,2,1,0"], "line 2: no sweep is near stamp_ns 0.1"),
        ([HEADER, f"{START},a,car,1,2,0,4,2,1,90"], "radians"),
        ([HEADER, f"{START},a,car,1,2,0,400,200,150,0"], "metres"),
        ([HEADER, f"{START},a,car,1,5,2,0,4,2,1,0"], "more cells than the header"),
        ([HEADER, *["1.7E+18,a,car,1,2,0,4,2,1,0"] * 2], "line 3: id a comes twice"),
    ],
)
def test_a_wrong_csv_is_refused_with_its_cause(tmp_path, lines, message):
    (tmp_path / "b.csv").write_text("\n".join(lines))
    with pytest.raises(SceneFlowError, match=message):
        read_box_csv(tmp_path / "b.csv", STAMPS)


def tracklets(first_frame, poses):
    items = "".join(f"<item><tx>{x}</tx><ty>{y}</ty><tz>-1.7</tz><rz>0.5</rz></item>" for x, y in poses)
    size = f"<h>1.5</h><w>2</w><l>4</l><first_frame>{first_frame}</first_frame>"
    item = f"<item><objectType>Van</objectType>{size}<poses><count>{len(poses)}</count>{items}</poses></item>"
    return f"<!DOCTYPE boost_serialization><boost_serialization><tracklets>{item}</tracklets></boost_serialization>"


def test_a_tracklet_stands_on_its_floor_from_its_first_frame(tmp_path):
    (file := tmp_path / "tracklet_labels.xml").write_text(tracklets(3, [(10, 1), (11, 1)]))
    frames = read_tracklets(file)
    assert list(frames) == [3, 4] and frames[4].boxes["0"].size.tolist() == [4, 2, 1.5]
    np.testing.assert_allclose(frames[4].boxes["0"].pose, rigid.from_vectors([0, 0, 0.5], [11, 1, -0.95]))
    file.write_text(file.read_text()[:-30])
    with pytest.raises(SceneFlowError, match="not a whole KITTI tracklet file"):
        read_tracklets(file)


def test_a_raw_drives_tracklets_are_used_unasked(data, tmp_path):
    day = data / "kitti_raw/2011_09_26"
    for source in (*day.glob("*.txt"), *day.glob("*_sync/velodyne_points")):
        (tmp_path / source.name).symlink_to(source)
    (tmp_path / "tracklet_labels.xml").write_text(tracklets(0, [(8 + 0.3 * frame, 0) for frame in range(16)]))
    with open_recording(tmp_path) as recording:
        labels = find_truth(recording).at(recording.sweep_stamps[0], 0.1)
    own = -labels.flow.ego_motion[0, 3] / 0.1
    assert labels.sweep.boxes[0].velocity[0] == pytest.approx(3 + own, abs=0.3)
    assert np.isnan(labels.flow.displacement[labels.flow.points[:, 0] < 0]).all()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--compare", "speed=2"], "there is no setting in 'speed=2'"),
        (["--compare", "moving_speed=fast"], "invalid float value"),
        (["--compare", "start=2"], "cannot change start"),
        (["--truth", "boxes.csv"], "with --boxes"),
    ],
)
def test_wrong_flags_are_refused_before_the_work(bag, capsys, words, message):
    assert main(["eval", "bag", str(bag), *words]) == 1 and message in capsys.readouterr().err
