"""The resumable training loop of one network, with progressive unfreezing of its backbone."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from timm.utils import ModelEmaV3
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts

from cadnode.errors import CadnodeError
from cadnode.reader.inference.device import get_device
from cadnode.training.networks.batches import Batch, Objective, iter_batches
from cadnode.training.recipe import Phase, Schedule

_WARM_UP_STEPS = 50
_EMA_WARM_UP_STEPS = 9
_MAX_EMA_DECAY = 0.998
_CHECKPOINT_SECONDS = 60


NetworkType = TypeVar("NetworkType", bound=nn.Module)


class Trainer(Generic[NetworkType]):
    """Trains a network, and keeps it, its optimizer and an exponential moving average of it in `checkpoint`."""

    def __init__(
        self, network: NetworkType, schedule: Schedule, checkpoint: Path, seed: int, loader_count: int = 0
    ) -> None:
        self.schedule = schedule
        self._network = network
        self._checkpoint = checkpoint
        self._seed = seed
        self._loader_count = loader_count  # processes that sample batches
        # At step n, the decay is n / (n + _EMA_WARM_UP_STEPS). It is low at first, so that short runs work too.
        self._ema = ModelEmaV3(
            network,
            decay=_MAX_EMA_DECAY,
            update_after_step=-1,
            use_warmup=True,
            warmup_gamma=_EMA_WARM_UP_STEPS,
            warmup_power=1,
        )
        self._optimizer = torch.optim.AdamW(
            [
                {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": schedule.weight_decay},
                {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0},
            ],
            fused=True,
        )
        self.step = 0
        if checkpoint.exists():
            state = torch.load(checkpoint, map_location=get_device(network), weights_only=True)
            self.step = state["step"]
            network.load_state_dict(state["network"])
            self.ema_model.load_state_dict(state["average"])
            self._optimizer.load_state_dict(state["optimiser"])

    @property
    def ema_model(self) -> NetworkType:
        """The network with the exponential moving average of its weights."""
        return self._ema.module

    def run(self, objective: Objective, last_step: int, on_step: Callable[[int, float], None]) -> None:
        """Trains up to `last_step`, and calls `on_step(step, loss)` after each step."""
        self._network.train()
        parameters = list(self._network.parameters())
        last_save_time = time.monotonic()
        current_phase = None
        is_gpu = get_device(self._network).type == "cuda"
        for batch in iter_batches(objective, range(self.step, last_step), self._seed, self._loader_count, is_gpu):
            phase, phase_step = self._get_phase_and_step()
            if phase is not current_phase:
                self._unfreeze_layers(phase.depth)
                scheduler = self._create_scheduler(phase)
                current_phase = phase
            scheduler.step(phase_step)
            for group in self._optimizer.param_groups:  # the warm-up scales the decay, so a short phase has a low peak
                group["lr"] *= min(1, (phase_step + 1) / min(_WARM_UP_STEPS, phase.steps))
            torch.manual_seed(hash((self._seed, self.step)) % 2**63)
            with torch.backends.cudnn.flags(enabled=True, benchmark=True):  # every batch has the same shape
                loss = self._backpropagate(objective, batch)
            if not math.isfinite(loss):
                raise CadnodeError(f"Training diverged at step {self.step}. Lower the recipe's learning rates.")
            torch.nn.utils.clip_grad_norm_(parameters, 5, foreach=True)
            self._optimizer.step()
            self.step += 1
            self._ema.update(self._network, self.step)
            if self.step == last_step or time.monotonic() - last_save_time > _CHECKPOINT_SECONDS:
                self._save_checkpoint()
                last_save_time = time.monotonic()
            on_step(self.step, loss)

    def _backpropagate(self, objective: Objective, batch: Batch) -> float:
        device = get_device(self._network)
        on_device = {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
        self._optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=_is_fast_in_bfloat16(device)):
            loss = objective.compute_loss(self._network, on_device)
        loss.backward()
        return loss.item()

    def _get_phase_and_step(self) -> tuple[Phase, int]:
        step = self.step
        for phase in self.schedule.phases:
            if step < phase.steps:
                break
            step -= phase.steps
        return phase, step

    def _create_scheduler(self, phase: Phase) -> CosineAnnealingWarmRestarts:
        """Returns the cosine decay of `phase`. Its `step` takes the step number, so a checkpoint needs no state."""
        for group in self._optimizer.param_groups:
            group["initial_lr"] = phase.learning_rate
        return CosineAnnealingWarmRestarts(self._optimizer, phase.steps, eta_min=phase.final_learning_rate)

    def _unfreeze_layers(self, depth: float) -> None:
        """Makes the deepest `depth` fraction of the backbone's layers trainable, and freezes the rest."""
        backbone = self._network.get_submodule("backbone")
        layers = [layer for layer in backbone.modules() if list(layer.parameters(recurse=False))]
        first = round((1 - depth) * len(layers))
        for index, layer in enumerate(layers):
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(index >= first)

    def _save_checkpoint(self) -> None:
        temporary_path = self._checkpoint.with_suffix(".partial")
        parts: dict[str, Any] = {"network": self._network, "average": self.ema_model, "optimiser": self._optimizer}
        torch.save({"step": self.step} | {name: part.state_dict() for name, part in parts.items()}, temporary_path)
        temporary_path.replace(self._checkpoint)


def _is_fast_in_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
