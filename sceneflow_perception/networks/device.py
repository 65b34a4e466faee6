"""Where a network runs."""

import re
from typing import Literal, get_args

from sceneflow_perception.errors import SceneFlowError

GpuPath = Literal["plain", "fast", "fast-float32"]
GPU_PATHS: tuple[str, ...] = get_args(GpuPath)


def check_gpu_path(path: str) -> None:
    if path not in GPU_PATHS:
        raise SceneFlowError(f"unknown gpu_path {path!r}; choose {', '.join(GPU_PATHS)}")


def check_device_name(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise SceneFlowError(f"unknown device {device!r}; choose auto, cpu, cuda or cuda:N")


def resolve_device(device: str) -> str:
    """The device that `auto`, `cpu`, `cuda` or `cuda:N` stands for on this machine."""
    check_device_name(device)
    if device == "cpu":
        return device
    import torch  # only now: choosing an estimator for the CPU must not import it

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device == "auto":
        return "cuda" if count else "cpu"
    if int(device.partition(":")[2] or 0) >= count:
        found = f"finds {count} CUDA devices" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise SceneFlowError(f"device {device} is absent: torch {torch.__version__} {found}; choose cpu or auto")
    return device
