"""Joins the calls that several threads make to one network into batches, to raise GPU utilization."""

import threading
import traceback
from concurrent.futures import Future
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cadnode.reader.inference.device import get_device


class _Call(NamedTuple):
    inputs: tuple[Tensor, ...]
    future: Future


class BatchingModule(nn.Module):
    """Wraps a network so that the calls which arrive while one batch runs make the next batch.

    Only images of one size are joined, since padding would change a network's output.
    """

    def __init__(self, network: nn.Module, half_precision: bool) -> None:
        super().__init__()
        self.network = network
        self._half_precision = half_precision
        self._waiting: dict[torch.Size, list[_Call]] = {}
        self._waiting_lock = threading.Lock()
        self._running_lock = threading.Lock()

    def forward(self, *inputs: Tensor) -> Any:
        """Returns the network's output for these inputs alone."""
        call = _Call(inputs, Future())
        size = inputs[0].shape[1:]
        with self._waiting_lock:
            self._waiting.setdefault(size, []).append(call)
        with self._running_lock:
            if not call.future.done():
                with self._waiting_lock:
                    calls = self._waiting.pop(size)
                self._run(calls)
        return call.future.result()

    def _run(self, calls: list[_Call]) -> None:
        try:
            by_argument = zip(*(call.inputs for call in calls), strict=True)
            joined = [torch.cat(parts) for parts in by_argument]
            with torch.autocast(get_device(self).type, torch.float16, enabled=self._half_precision):
                output = self.network(*joined)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold the failed batch's memory
            for call in calls:
                call.future.set_exception(error.with_traceback(None))
            return
        start = 0
        for call in calls:
            end = start + len(call.inputs[0])
            call.future.set_result(_slice_rows(output, slice(start, end)))
            start = end


def _slice_rows(output: Any, rows: slice) -> Any:
    """Returns some rows of a tensor, or of each tensor in a sequence."""
    if isinstance(output, Tensor):
        return output[rows]
    return [part[rows] for part in output if part is not None]
