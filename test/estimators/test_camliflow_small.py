"""CamLiFlow from the rigid prior, and the weights that ship. `pytest -s` prints the figures that the docs give."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.boards import CAMERA, Board, geometric, render, street
from support.gpu import Float16OnCpu
from support.kitti import fl_all, moving_pixels, with_real_sweep
from support.weights import small_camliflow, write_small_camliflow

import sceneflow_perception as sf
from sceneflow_perception.estimators.choice import choose_estimator
from sceneflow_perception.evaluation.kitti import evaluate_kitti
from sceneflow_perception.evaluation.kitti_protocol import KittiProtocol
from sceneflow_perception.flow import camliflow
from sceneflow_perception.io.kitti_scenes import find_scenes
from sceneflow_perception.networks import runners
from sceneflow_perception.networks.half import halve
from sceneflow_perception.networks.inference import optimise
from sceneflow_perception.networks.weights import store
from sceneflow_perception.networks.weights.files import read_weights
from sceneflow_perception.rigid_scene.camera_scene import BLANK_IMAGE, NO_POINTS

CROSSING = Board((-2, -0.2, 12), (1, 1.4, 12), velocity=(4, 0, 0))
FRAMES = [render([*street(), CROSSING], index) for index in (0, 1)]


def estimate(frames=FRAMES, camera=CAMERA, **options):
    return sf.create_estimator("camliflow-s", camera, device="cpu", **options).estimate(frames)


def test_untrained_it_gives_the_ego_motion_alone(tmp_path):
    network = small_camliflow(rigid_prior=True, normalised_costs=True, absolute_positions=False)
    flow = estimate(weights=write_small_camliflow(tmp_path / "new.safetensors", network), refine=False)
    np.testing.assert_allclose(flow.displacement - (0, 0, -0.8), 0, atol=0.03)
    pixels = CAMERA.project(flow.points)
    columns, rows = np.rint(pixels).astype(int).T
    errors = np.linalg.norm(
        flow.optical_flow[rows, columns] - (CAMERA.project(flow.points - (0, 0, 0.8)) - pixels), axis=1
    )
    assert np.quantile(errors, 0.9) < 0.5


def test_a_prior_is_for_the_networks_that_are_made_for_one():
    image, cloud, intrinsics = torch.zeros(1, 64, 64, 3), torch.rand(1, 512, 3) + 1, torch.full((1, 4), 32.0)
    with pytest.raises(sf.SceneFlowError, match="rigid_prior"):
        small_camliflow(rigid_prior=True)((image, image), (cloud, cloud), intrinsics)


def test_the_shipped_file_is_small_and_describes_itself():
    description = read_weights(store.locate("camliflow-s"), "camliflow").description
    assert store.SHIPPED.stat().st_size <= 5_000_000
    assert description.licence == "Apache-2.0" and description.notes["run"]["recipe"] == "camliflow-s"
    assert choose_estimator(weights="camliflow-s").name == "camliflow-s"


def test_weights_without_a_prior_are_not_reported_as_it(tmp_path):
    weights = write_small_camliflow(tmp_path / "plain.safetensors", small_camliflow())
    assert choose_estimator("camliflow-s", weights=weights).name == "camliflow"


def test_it_finds_a_mover_and_its_speed():
    flow = estimate()
    on_board = (np.abs(flow.points[:, 2] - 12) < 0.1) & (np.abs(flow.points[:, :2] - (-0.5, 0.5)) < (1.4, 0.6)).all(1)
    assert flow.problems == () and flow.moving[on_board].mean() > 0.95
    np.testing.assert_allclose(np.median(flow.velocity[on_board], 0), CROSSING.velocity, atol=0.1)


def streamed(boards, monkeypatch):
    """The last of five results, and what the network proposed for it."""
    estimator = sf.create_estimator("camliflow-s", CAMERA, device="cpu")
    source, proposals = estimator.cameras[""].source, []
    propose = source.propose
    monkeypatch.setattr(source, "propose", lambda *given: proposals.append(propose(*given)) or proposals[-1])
    flows = [estimator.step(render(boards, index, speed=3)) for index in range(6)]
    assert np.isfinite(proposals[0].optical_flow).all()  # without a memory, all is in doubt
    return flows[-1], proposals[-1]


@pytest.mark.parametrize("bfloat16", [False, True])
def test_with_a_memory_it_looks_only_at_the_movers(bfloat16, monkeypatch):
    if bfloat16 and not runners.has_bfloat16():
        pytest.skip("this CPU has no bfloat16")
    monkeypatch.setattr(runners, "has_bfloat16", lambda: bfloat16)
    left, right = Board((-6, -0.2, 12), (-4.5, 1.6, 12), (2, 0, 0)), Board((5.5, -0.2, 12), (7, 1.6, 12), (-2, 0, 0))
    flow, proposal = streamed([*street(end=25), left, right], monkeypatch)
    assert np.isnan(proposal.optical_flow).mean() > 0.4 and np.isfinite(flow.optical_flow).all()
    for board in (left, right):
        velocity = np.array(board.velocity)
        centre = np.add(board.low, board.high) / 2 + 0.4 * (velocity - (0, 0, 3))
        on_board, step = np.linalg.norm(flow.points - centre, axis=1) < 0.5, 0.1 * (velocity - (0, 0, 3))
        pixel = CAMERA.project(centre)
        proposed = proposal.optical_flow[round(pixel[1]), round(pixel[0])]
        np.testing.assert_allclose(proposed, CAMERA.project(centre + step) - pixel, atol=1.5)
        np.testing.assert_allclose(np.median(proposal.displacement[on_board], 0), step, atol=0.1)
        np.testing.assert_allclose(np.median(flow.velocity[on_board], 0), velocity, atol=0.2)


def test_in_a_static_scene_the_network_rests(monkeypatch):
    flow, proposal = streamed(street(end=25), monkeypatch)
    assert proposal.displacement is None and flow.problems == ()
    assert np.isfinite(flow.optical_flow).all() and not flow.moving.any()


@pytest.mark.parametrize(
    ("change", "refine", "warning"),
    [
        ({"points": np.zeros((0, 3))}, True, NO_POINTS),
        ({"image": np.zeros_like(FRAMES[0].image), "points": FRAMES[0].points}, True, BLANK_IMAGE),
        ({"image": np.zeros_like(FRAMES[0].image), "points": FRAMES[0].points}, False, camliflow.NO_PRIOR),
    ],
)
def test_what_leaves_it_without_a_prior_is_explained(change, refine, warning):
    flow = estimate([replace(frame, **change) for frame in FRAMES], refine=refine)
    assert warning in flow.problems and np.isnan(flow.velocity).all()


@pytest.mark.parametrize(
    ("quality", "half", "limit"),
    [("high", False, 3.5), ("high", True, 3.5), ("medium", False, 3.5), ("low", False, 4.5)],
)
@pytest.mark.parametrize("index", [2, 7])
def test_bare_accuracy_on_kitti(data, index, quality, half, limit, monkeypatch):
    if half:  # the layers of the fast path, as a GPU would compute them
        monkeypatch.setattr(runners, "optimise", lambda network, device, **_: halve(optimise(network, "cpu:0")))
    scene = find_scenes(data / "kitti_scene_flow")[index]
    with Float16OnCpu() if half else nullcontext():
        with_sweep = fl_all(estimate(with_real_sweep(scene), scene.camera, refine=False, quality=quality), scene)
        protocol = KittiProtocol(choose_estimator("camliflow-s", device="cpu", refine=False, quality=quality))
        with_true_depth = evaluate_kitti([scene], protocol).metrics["fl_all"]
    print(f"scene {index}, {quality}: Fl-all {with_sweep:.2f} % (real sweep), {with_true_depth:.2f} % (true depth)")
    assert max(with_sweep, with_true_depth) <= limit


@pytest.mark.parametrize("index", [2, 7])
def test_refined_it_is_no_worse_than_geometric_on_kitti(data, index):
    scene = find_scenes(data / "kitti_scene_flow")[index]
    frames, movers = with_real_sweep(scene), moving_pixels(scene)
    flows = estimate(frames, scene.camera), geometric(*frames, scene.camera)
    for name, among in (("all pixels", True), ("movers", movers)):
        ours, classical = (fl_all(flow, scene, among) for flow in flows)
        print(f"scene {index}: Fl on {name} {ours:.2f} %, against geometric's {classical:.2f} %")
        assert ours <= 1.1 * classical
