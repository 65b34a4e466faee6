"""What `camliflow-s-movers` adds: crowds with real timing, and a loss in which rare movers count."""

import numpy as np
import pytest
import torch
from support.training import SMALL_SIMULATION, checkpoint, train, validations

from sceneflow_perception.geometry import rigid
from sceneflow_perception.imaging import at_pixels
from sceneflow_perception.networks.camliflow import CamLiFlowPrediction
from sceneflow_training.camliflow.loss import supervised_losses
from sceneflow_training.camliflow.settings import CamLiFlowLoss
from sceneflow_training.camliflow.simulated import read_pair


def test_it_trains_on_timed_sweeps_whose_labels_fit_the_images(tmp_path):
    settings = *SMALL_SIMULATION, "simulation.frames=2", "simulation.crowds=1", "augment.crop=64,128"
    settings += "epochs=1", "epoch_steps=1", "batch_size=1"
    flags = {"weights": "camliflow-s", "last-stage": "find"}
    assert train("camliflow-s-movers", tmp_path / "run", *settings, **flags) == 0
    assert checkpoint(tmp_path / "run")["progress"]["skipped"] == 0
    assert 0 < validations(tmp_path / "run")[1]["error3d_slow"] < 2
    pair = read_pair(*sorted(tmp_path.glob("cache/*/001000/*.npz")))
    ends, pixels = pair.points + pair.displacement, pair.camera.project(pair.points)
    errors = np.linalg.norm(pair.camera.project(ends) - pixels - at_pixels(pair.flow, pixels), axis=1)
    moving = np.linalg.norm(ends - rigid.apply(pair.ego_motion, pair.points), axis=1) > 0.05
    assert moving.sum() > 50 and np.nanmedian(errors[~moving]) < 0.2 and np.nanmedian(errors[moving]) < 0.5


@pytest.mark.parametrize(("balance", "share"), [(0, 0.05), (1, 0.5)])
def test_balanced_a_few_movers_weigh_as_much_as_all_that_is_static(balance, share):
    static = torch.zeros(1, 10, 10, 2), torch.zeros(1, 100, 3)
    flow, displacement = (each.clone() for each in static)
    flow[0, 0, :5, 0], displacement[0, :5, 0] = 2, 0.1
    losses = supervised_losses(
        CamLiFlowPrediction(*static), flow, displacement, CamLiFlowLoss("l2", (1.0,), 10.0, balance), static
    )
    assert [each.item() for each in losses] == pytest.approx([2 * share, share])
