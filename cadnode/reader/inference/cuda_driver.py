"""Detects the NVIDIA driver without loading PyTorch."""

import ctypes


def has_cuda_driver() -> bool:
    """Returns whether the driver's CUDA library is installed."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
