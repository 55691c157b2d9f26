"""Chooses the device that the networks run on, and moves arrays and weights to it."""

import logging

import numpy as np
import torch
from torch import Tensor, nn

from cadnode.errors import CadnodeError
from cadnode.reader.inference.cuda_driver import has_cuda_driver

logger = logging.getLogger(__name__)


def choose_device(name: str = "auto") -> torch.device:
    """Returns the named device. "auto" is CUDA where there is a card that works."""
    if name == "auto" and not (torch.cuda.is_available() or has_cuda_driver()):
        name = "cpu"
    device = torch.device("cuda" if name == "auto" else name)
    if device.type != "cuda":
        return device
    error_message = probe_device(device) if _is_present(device) else _describe_missing_device()
    if error_message is None:
        return device
    if name != "auto":
        raise CadnodeError(f"The device is set to {name}, but PyTorch cannot run a network on it: {error_message}")
    logger.warning("The CPU is used, because PyTorch cannot run a network on the GPU: %s", error_message)
    return torch.device("cpu")


def probe_device(device: torch.device) -> str | None:
    """Runs a convolution on `device`. Returns the first line of the error, or None if it succeeds."""
    try:
        probe = torch.ones(1, 1, 3, 3, device=device)
        nn.functional.conv2d(probe, probe).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def _is_present(cuda_device: torch.device) -> bool:
    index = cuda_device.index or 0
    return torch.cuda.is_available() and index < torch.cuda.device_count()


def _describe_missing_device() -> str:
    """Returns why PyTorch lacks a CUDA device, such as a driver that is too old or has no access to /dev."""
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # AssertionError: a build without CUDA
        cause = str(error).partition("\n")[0]
        return f"It finds no CUDA device. {cause} (PyTorch {torch.__version__}; see GPU in docs/deployment.md)"
    return f"It finds no CUDA device of that name. The number of devices is {torch.cuda.device_count()}."


def move_to_device(network: nn.Module, device: torch.device) -> None:
    """Moves a network to a device, in the memory layout in which convolutions are fastest."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def get_device(network: nn.Module) -> torch.device:
    """Returns the device that holds a network's weights."""
    return next(network.parameters()).device


def to_batch(images: np.ndarray, device: torch.device) -> Tensor:
    """Turns grayscale images (count, rows, columns) into a channels-last batch."""
    return add_channel_dimension(copy_to_device(images, device))


def add_channel_dimension(images: Tensor) -> Tensor:
    """Adds a channel to `images` of shape (count, rows, columns), in channels-last memory layout."""
    return images[..., None].permute(0, 3, 1, 2)


def copy_to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Copies an array to a device as float32."""
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    if device.type == "cuda":
        tensor = tensor.pin_memory()  # so that the thread need not wait for the copy
    return tensor.to(device, non_blocking=True).float()
