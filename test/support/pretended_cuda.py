"""GPUs as torch reports them, so that the choice of a device can be tested on any machine."""

from functools import cache

import torch

from sceneflow_perception.networks import device

_ONES = torch.ones


def pretend_cuda(monkeypatch, count, broken=()):
    """There are `count` GPUs, and torch has no code for those named in `broken`. The others compute on the CPU."""

    def ones(*size, **options):
        if options.get("device") in broken:
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nCUDA kernel ...")
        return _ONES(*size, **(options | {"device": "cpu"} if "cuda" in str(options.get("device")) else options))

    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(device, "_automatic_device", cache(device._automatic_device.__wrapped__))
