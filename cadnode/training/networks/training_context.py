"""The state that all networks of a run share: the starting bundle, the device and the checkpoint directory."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import torch

from cadnode.errors import CadnodeError
from cadnode.reader.inference.device import move_to_device
from cadnode.reader.model.architecture import Architecture
from cadnode.reader.model.modules import Networks
from cadnode.reader.model.networks import Network
from cadnode.reader.two_stage.description import TwoStageBundle
from cadnode.training.cost import record_cost
from cadnode.training.data.cache import TrainingImage
from cadnode.training.networks.batches import Objective
from cadnode.training.networks.loop import NetworkType, Trainer
from cadnode.training.progress import RunProgress
from cadnode.training.recipe import Recipe, Schedule

_FULL_TUNING_LESION_COUNT = 1000  # with fewer, tuning has fewer steps and lower rates, to limit forgetting
_COST_INTERVAL_STEPS = 50

BackboneNetwork = TypeVar("BackboneNetwork", bound=Network)


@dataclass(frozen=True)
class TrainingContext:
    """Trains single networks on cases, with checkpoints in directory."""

    cases: list[TrainingImage]
    recipe: Recipe
    starting_bundle: TwoStageBundle | None
    run_directory: Path
    directory: Path
    device: torch.device
    loader_count: int  # processes that sample batches
    progress: RunProgress

    @cached_property
    def start(self) -> Networks | None:
        """The networks that are tuned."""
        return Networks.from_bundle(self.starting_bundle) if self.starting_bundle else None

    @property
    def tuning_fraction(self) -> float:
        """The fraction of the recipe's tuning steps that the number of lesions supports."""
        return min(1, sum(len(case.lesions) for case in self.cases) / _FULL_TUNING_LESION_COUNT)

    @property
    def can_add_parts(self) -> bool:
        """Whether there are enough lesions to train a part that the starting bundle lacks."""
        return self.tuning_fraction == 1

    def create_network(
        self, network_class: type[BackboneNetwork], architecture: Architecture, pretrained: bool
    ) -> BackboneNetwork:
        """Returns a new network. Its backbone has ImageNet weights if pretrained and the recipe say so."""
        try:
            return network_class(architecture, imagenet=self.recipe.imagenet and pretrained)  # type: ignore[call-arg]
        except (RuntimeError, OSError) as error:
            raise CadnodeError(f"The backbone {architecture.backbone} cannot be loaded: {error}") from error

    def open_trainer(
        self, name: str, schedule: Schedule, create: Callable[[bool], NetworkType], initial: NetworkType | None = None
    ) -> Trainer[NetworkType]:
        """Starts or resumes one network: a copy of initial with the tuning schedule, or else create(needs_weights)."""
        self.directory.mkdir(parents=True, exist_ok=True)
        checkpoint = self.directory / f"{name}.checkpoint"
        torch.manual_seed(self.recipe.seed)
        if initial:
            network = copy.deepcopy(initial)
            schedule = schedule.to_tuning_schedule(self.tuning_fraction)
        else:
            network = create(not checkpoint.exists())
        move_to_device(network, self.device)
        return Trainer(network, schedule, checkpoint, self.recipe.seed, self.loader_count)

    def run_trainer(
        self,
        name: str,
        trainer: Trainer[NetworkType],
        create_objective: Callable[[], Objective],
        until: int | None = None,
    ) -> NetworkType:
        """Trains up to the step until, or to the schedule's end, and returns the averaged network."""
        last_step = trainer.schedule.steps if until is None else min(until, trainer.schedule.steps)
        if trainer.step >= last_step:
            return trainer.ema_model
        show_step = self.progress.track_steps(name, trainer.schedule.steps, trainer.step)
        gpu_start_time = time.time() if self.device.type == "cuda" else None

        def on_step(step: int, loss: float) -> None:
            show_step(step, loss)
            if step % _COST_INTERVAL_STEPS == 0:
                record_cost(self.run_directory, gpu_start_time)

        trainer.run(create_objective(), last_step, on_step)
        record_cost(self.run_directory, gpu_start_time)
        return trainer.ema_model
