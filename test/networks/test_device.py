import warnings

import pytest
import torch
from support.pretended_cuda import pretend_cuda

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.device import resolve_device


@pytest.mark.parametrize(("count", "device"), [(0, "cpu"), (1, "cuda")])
def test_auto_takes_a_gpu_that_works_and_is_silent_without_one(monkeypatch, caplog, count, device):
    pretend_cuda(monkeypatch, count)
    assert resolve_device("auto") == device
    assert not caplog.text


def test_auto_leaves_a_gpu_that_torch_has_no_code_for_and_says_why_once(monkeypatch, caplog):
    pretend_cuda(monkeypatch, 1, broken=["cuda:0"])
    assert [resolve_device("auto"), resolve_device("auto")] == ["cpu", "cpu"]
    assert caplog.text.count("no kernel image") == 1


def test_naming_such_a_gpu_is_an_error_of_one_line(monkeypatch):
    pretend_cuda(monkeypatch, 2, broken=["cuda:0"])
    with pytest.raises(SceneFlowError, match=r"^[^\n]*cannot use device cuda \(.*no kernel image[^\n]*to cpu$"):
        resolve_device("cuda")
    assert resolve_device("cuda:1") == "cuda:1"
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert resolve_device("cuda") == "cuda"


def test_a_driver_that_is_too_old_is_named(monkeypatch, caplog):
    pretend_cuda(monkeypatch, 0)
    remark = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020)."
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn(remark, stacklevel=1))
    assert resolve_device("auto") == "cpu"
    assert remark in caplog.text
    with pytest.raises(SceneFlowError, match="too old"):
        resolve_device("cuda")
