"""Samples training batches, in loader processes where a GPU would otherwise wait for them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

Batch = dict[str, Tensor]

_ECHO_STEPS = 33  # after which a batch is used again. It is odd, so that new batches and echoes alternate.


class Objective(Protocol):
    """A network's training data and loss function."""

    def sample_batch(self, random: np.random.Generator) -> Batch:
        """Samples a batch on the CPU."""

    def compute_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Returns a network's loss on a batch."""


class _BatchDataset(Dataset[Batch]):
    def __init__(self, objective: Objective, seed: int) -> None:
        self._objective = objective
        self._seed = seed

    def __getitem__(self, step: int) -> Batch:
        return self._objective.sample_batch(np.random.default_rng([self._seed, step]))


def iter_batches(
    objective: Objective, steps: range, seed: int, process_count: int, pin_memory: bool = False
) -> Iterator[Batch]:
    """Yields the batch of each of `steps`. It depends only on `seed` and the step, not on `process_count`."""
    source_steps = [_get_source_step(step) for step in steps]
    use_counts = Counter(source_steps)
    loader = DataLoader(
        _BatchDataset(objective, seed),
        batch_size=None,
        sampler=list(use_counts),
        num_workers=process_count,
        multiprocessing_context="fork" if process_count else None,  # the objective may hold a network on a GPU
        pin_memory=pin_memory,
    )
    loader_iterator = iter(loader)
    cached_batches: dict[int, Batch] = {}
    for step in source_steps:
        if step not in cached_batches:
            cached_batches[step] = next(loader_iterator)
        use_counts[step] -= 1
        yield cached_batches[step] if use_counts[step] else cached_batches.pop(step)


def _get_source_step(step: int) -> int:
    """Returns the step whose batch `step` uses.

    Odd steps reuse one, as sampling is the bottleneck (Choi et al. 2019).
    """
    is_echo = step % 2 == 1 and step >= _ECHO_STEPS
    return step - _ECHO_STEPS if is_echo else step


def stack_as_tensor(values: Iterable[ArrayLike]) -> Tensor:
    """Returns one value of each example as a float32 tensor."""
    return torch.from_numpy(np.array(list(values), np.float32))
