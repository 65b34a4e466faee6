"""The machine and the libraries that a measurement belongs to."""

import os
import platform
import re
from pathlib import Path
from typing import Any

import cv2
import numba
import numpy as np
import torch

from sceneflow_perception.networks.device import resolve_device


def describe_hardware(device: str) -> dict[str, Any]:
    device = resolve_device(device)
    return {
        "cpu": _processor(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "load": round(os.getloadavg()[0], 1),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9, 1),
        "gpu": None if device == "cpu" else torch.cuda.get_device_name(device),
        "software": {
            platform.system(): platform.release(),
            "Python": platform.python_version(),
            **{library.__name__: str(library.__version__) for library in (torch, np, numba, cv2)},
        },
    }


def _processor() -> str:
    table = Path("/proc/cpuinfo")
    model = re.search(r"^(?:model name|Model)\s*:\s*(.+)", table.read_text() if table.exists() else "", re.MULTILINE)
    return f"{model[1]} ({platform.machine()})" if model else platform.machine()
