"""Runs the networks with PyTorch, on a CPU or a CUDA device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cadnode.reader.inference.backend import Backend, GpuError, check_finite
from cadnode.reader.inference.batch_norm_fusion import fuse_batch_norm
from cadnode.reader.inference.batching import BatchingModule
from cadnode.reader.inference.device import copy_to_device, get_device, move_to_device, probe_device, to_batch
from cadnode.reader.model.bundle import Bundle
from cadnode.reader.model.modules import Networks
from cadnode.reader.preprocessing.resampling import resize_by_area


class TorchNetwork:
    """Calls a PyTorch module with NumPy arrays."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    @torch.inference_mode()
    def __call__(self, images: np.ndarray, *extra_inputs: np.ndarray) -> list[np.ndarray]:
        """Returns the module's outputs. Raises FloatingPointError unless they are finite."""
        device = get_device(self.module)
        with _translate_gpu_errors(device):
            extra_tensors = [copy_to_device(values, device) for values in extra_inputs]
            output = self.module(to_batch(images, device), *extra_tensors)
            tensors = [output] if isinstance(output, Tensor) else output
            return check_finite([tensor.float().cpu().numpy() for tensor in tensors if tensor is not None])


def open_torch_backend(bundle: Bundle, device_name: str, threads: int, half_precision_batches: bool) -> Backend:
    """Loads the networks of `bundle` on `device_name`. `half_precision_batches` raises GPU throughput."""
    device = torch.device(device_name)
    calls: dict[str, Any] = {}
    for name, network in Networks.from_bundle(bundle).get_modules().items():
        module = fuse_batch_norm(network)
        move_to_device(module, device)
        if half_precision_batches:
            module = BatchingModule(module, half_precision=True)
        calls[name] = TorchNetwork(module)
    return Backend(
        **calls,
        resize=resize_by_area if device.type == "cpu" else partial(_resize_on_device, device),
        limit_threads=partial(torch.set_num_threads, threads),
        recover=partial(_recover_device, device),
    )


@contextmanager
def _translate_gpu_errors(device: torch.device) -> Iterator[None]:
    """Raises GpuError for a RuntimeError or a half-precision overflow, unless `device` is the CPU."""
    try:
        yield
    except (RuntimeError, FloatingPointError) as error:
        if device.type == "cpu":
            raise
        raise GpuError(str(error).partition("\n")[0] or type(error).__name__) from None


def _recover_device(device: torch.device) -> bool:
    try:
        torch.cuda.empty_cache()
    except RuntimeError:  # most CUDA errors make the device unusable for the rest of the process
        return False
    return probe_device(device) is None


def _resize_on_device(device: torch.device, pixels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    width, height = size
    rows, columns = pixels.shape
    if width > columns or height > rows:
        return resize_by_area(pixels, size)
    with _translate_gpu_errors(device):
        return resize_tensor_by_area(copy_to_device(pixels, device), size).cpu().numpy()


def resize_tensor_by_area(pixels: Tensor, size: Sequence[int]) -> Tensor:
    """Shrinks an image to a width and height by the mean over each new pixel's area, rounded as OpenCV does."""
    width, height = size
    rows, columns = pixels.shape
    row_weights = _compute_area_weights(rows, height, pixels.device)
    column_weights = _compute_area_weights(columns, width, pixels.device)
    return (row_weights @ pixels @ column_weights.T).round()


def _compute_area_weights(old_length: int, new_length: int, device: torch.device) -> Tensor:
    """Returns the weight of each old pixel in each new pixel, along one axis."""
    edges = torch.linspace(0, old_length, new_length + 1, dtype=torch.float64, device=device)
    covered = (edges[:, None] - torch.arange(old_length, device=device)).clamp(0, 1).float()
    return covered.diff(dim=0) * (new_length / old_length)
