import pytest
import torch

from sceneflow_perception.errors import SceneFlowError
from sceneflow_training.checkpoint import Checkpoint, is_checkpoint


@pytest.mark.parametrize("read", [Checkpoint.load, is_checkpoint])
def test_a_torch_that_unpickles_unsafely_opens_no_checkpoint(tmp_path, monkeypatch, read):
    torch.save({}, tmp_path / "checkpoint.pt")
    monkeypatch.setattr(torch, "__version__", "2.5.1")
    with pytest.raises(SceneFlowError, match=r"use torch 2\.6"):
        read(tmp_path / "checkpoint.pt")
