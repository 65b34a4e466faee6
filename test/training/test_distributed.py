"""Two processes under the real torchrun, on the loopback interface, against one with the whole batch."""

import os
import socket
import subprocess
import sys

import pytest
import torch
from support.training import SMALL_CAMLIFLOW, SMALL_RAFT_MSF, SMALL_SIMULATION, checkpoint, command, train, validations

COMMON = [*SMALL_SIMULATION, "epochs=1", "epoch_steps=1", "batch_size=2", "clip_norm=0", "weight_decay=0"]
CASES = {
    "camliflow-sim": [*SMALL_CAMLIFLOW, "augment.crop=64,128", *COMMON],
    "raft-msf-sim": [*SMALL_RAFT_MSF, "iterations=2", "loss.regularise_after=0", *COMMON],
}


def torchrun(*words):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, "-m", *launcher, "-m", "sceneflow_perception", *words],
        env=environment,
        check=True,
        timeout=300,
    )


def gradient(out):
    """After one step, Adam's first moment is a tenth of it."""
    return torch.cat([each["exp_avg"].flatten() for each in checkpoint(out)["states"]["optimiser"]["state"].values()])


@pytest.mark.parametrize("recipe", CASES)
def test_two_processes_compute_what_one_does(recipe, tmp_path, cache):
    one, two = tmp_path / "one", tmp_path / "two"
    assert train(recipe, one, *CASES[recipe], cache=cache) == 0
    torchrun(*command(recipe, two, *CASES[recipe], cache=cache))

    assert (gradient(two) - gradient(one)).norm() < 5e-3 * gradient(one).norm()
    assert validations(two)[0] == pytest.approx(validations(one)[0], rel=1e-4)
    if recipe == "camliflow-sim":
        statistics = [
            {key: value for key, value in checkpoint(out)["states"]["network"].items() if "running" in key}
            for out in (one, two)
        ]
        torch.testing.assert_close(*statistics, rtol=1e-3, atol=1e-5)
