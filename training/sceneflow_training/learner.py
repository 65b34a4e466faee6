"""One optimisation step, on any number of processes."""

import math
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch.nn.modules.batchnorm import _BatchNorm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_training.distributed import average, synchronise_norms
from sceneflow_training.muon import Muon
from sceneflow_training.settings import TrainingSettings
from sceneflow_training.task import Metrics, Task


def _optimiser(parameters: list[torch.nn.Parameter], settings: TrainingSettings) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"eps": settings.epsilon, "weight_decay": settings.weight_decay, "fused": True}
    if settings.optimiser == "muon":
        return Muon(parameters, dtype=torch.bfloat16 if settings.precision == "bf16" else torch.float32, **options)
    return (torch.optim.Adam if settings.optimiser == "adam" else torch.optim.AdamW)(parameters, **options)


class Learner:
    def __init__(self, task: Task, accelerator: Accelerator) -> None:
        self.task, self._settings, self._accelerator = task, task.settings, accelerator
        if accelerator.num_processes > 1:
            synchronise_norms(task, accelerator.device)
        task.to(accelerator.device)
        for module in task.modules():
            if isinstance(module, torch.nn.Conv2d):  # as the maps are, which spares a copy in every pass
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
        self._parameters = [parameter for parameter in task.parameters() if parameter.requires_grad]
        self._model, self._optimiser = accelerator.prepare(task, _optimiser(self._parameters, task.settings))

    def step(self, batch: Any, step: int, epoch: int) -> Metrics | None:
        """Learn from a batch. If a loss or the gradient is not finite, change nothing and return None."""
        accelerator, rate = self._accelerator, self._settings.rate_at(step, epoch)
        for group in self._optimiser.param_groups:
            group["lr"] = rate
        self._enter_training_mode()
        self._optimiser.zero_grad()
        statistics = [buffer.clone() for buffer in self.task.buffers()]
        losses = self._model(send_to_device(batch, accelerator.device, non_blocking=True), epoch)
        accelerator.backward(losses["total"])
        norm = accelerator.clip_grad_norm_(self._parameters, self._settings.clip_norm or math.inf)
        largest_statistic = torch.cat([buffer.flatten() for buffer in self.task.buffers()]).abs().max()
        *values, largest = average(torch.stack([*losses.values(), norm, largest_statistic])).tolist()
        if math.isfinite(sum(values) + largest):
            self._optimiser.step()
            return dict(zip([*losses, "gradient_norm", "learning_rate"], [*values, rate], strict=True))
        for buffer, before in zip(self.task.buffers(), statistics, strict=True):
            buffer.copy_(before)  # the forward pass has already written to the batch norms
        if accelerator.scaler is not None:
            accelerator.scaler.update()  # lowers the loss scale if that was the cause
        return None

    def states(self) -> dict[str, Any]:
        if not all(value.isfinite().all() for value in self.task.state_dict().values()):
            raise SceneFlowError("the weights are no longer finite, and were not saved; lower learning_rate")
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load(self, states: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if name in states:  # a run that began on a CPU has no loss scaler
                part.load_state_dict(states[name])

    def _parts(self) -> dict[str, Any]:
        parts = {"network": self.task.network, "optimiser": self._optimiser, "scaler": self._accelerator.scaler}
        return {name: part for name, part in parts.items() if part is not None}

    def _enter_training_mode(self) -> None:
        self._model.train()
        for module in self.task.modules() if self._settings.freeze_norm else ():
            if isinstance(module, _BatchNorm):
                module.eval()
