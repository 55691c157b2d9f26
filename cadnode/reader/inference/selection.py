"""Chooses the device and the library that run the networks. PyTorch is loaded only where it is needed."""

from cadnode.cores import CORE_COUNT
from cadnode.reader.inference.backend import Backend
from cadnode.reader.inference.cuda_driver import has_cuda_driver
from cadnode.reader.inference.onnx_backend import open_onnx_backend
from cadnode.reader.model.bundle import Bundle


def resolve_device(name: str) -> str:
    """Returns the name of the device that a setting stands for."""
    if name == "cpu" or (name == "auto" and not has_cuda_driver()):
        return "cpu"
    from cadnode.reader.inference.device import choose_device

    return str(choose_device(name))


def open_backend(bundle: Bundle, device: str, concurrency: int) -> Backend:
    """Loads the networks of `bundle` on `device`. PyTorch is used on a GPU, and for a bundle that has no graphs."""
    if device == "cpu" and all(network.graph for network in bundle.networks.values()):
        # All calling threads use one pool of additional threads.
        return open_onnx_backend(bundle, threads=max(1, CORE_COUNT - concurrency + 1))
    from cadnode.reader.inference.torch_backend import open_torch_backend

    return open_torch_backend(bundle, device, max(1, CORE_COUNT // concurrency), half_precision_batches=device != "cpu")
