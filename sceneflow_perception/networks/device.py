"""Where a network runs."""

import logging
import os
import re
import warnings
from functools import cache
from typing import Literal, get_args

from sceneflow_perception.errors import SceneFlowError

log = logging.getLogger(__name__)

GpuPath = Literal["plain", "fast", "fast-float32"]
GPU_PATHS: tuple[str, ...] = get_args(GpuPath)


def check_device_name(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise SceneFlowError(f"unknown device {device!r}; choose auto, cpu, cuda or cuda:N")


def resolve_device(device: str) -> str:
    """The device that `auto`, `cpu`, `cuda` or `cuda:N` stands for on this machine."""
    check_device_name(device)
    if device == "auto":
        return _automatic_device()
    if device != "cpu":
        _check_cuda(device)
    return device


class _AbsentDeviceError(SceneFlowError):
    pass


@cache  # a start asks several times, and should warn once
def _automatic_device() -> str:
    try:
        _check_cuda("cuda")
    except SceneFlowError as error:
        if not isinstance(error, _AbsentDeviceError):
            log.warning("running on the CPU, since %s", error)
        return "cpu"
    return "cuda"


def _check_cuda(device: str) -> None:
    """Run a kernel each of cuDNN, cuBLAS and torch: torch also lists GPUs for which its build has no code."""
    import torch  # only now: choosing an estimator for the CPU must not import it

    def unusable(cause: object) -> SceneFlowError:
        reason = str(cause).strip().partition("\n")[0]
        remedy = "install a torch built for this GPU and its driver, or set `device` to cpu"
        return SceneFlowError(f"torch {torch.__version__} cannot use device {device} ({reason}); {remedy}")

    with warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if remarks and not count:  # torch reports a driver that is too old only as a warning
            raise unusable(remarks[0].message)
        index = device.partition(":")[2]
        if int(index or 0) >= count:
            found = f"finds {count} CUDA devices" if torch.backends.cuda.is_built() else "was built without CUDA"
            raise _AbsentDeviceError(
                f"device {device} is absent: torch {torch.__version__} {found}; choose cpu or auto"
            )
        try:  # each training process keeps to its own GPU, since a context on another would hold memory there
            ones = torch.ones(1, 1, 8, 8, device=f"cuda:{index or int(os.environ.get('LOCAL_RANK', 0)) % count}")
            torch.conv2d(ones @ ones, ones).item()
        except RuntimeError as error:
            raise unusable(error) from error
