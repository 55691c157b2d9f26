"""Keeps a long-running process from holding on to memory that it no longer uses."""

import ctypes
import os

_M_ARENA_MAX = -8


def limit_caches() -> None:
    """Limits the caches of glibc and oneDNN. Call it before threads start, and before a model is loaded."""
    # glibc gives each thread an arena of its own, and every arena keeps the largest image that it has seen.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    # PyTorch runs a bundle that has no ONNX graphs. It compiles kernels for each size of breast, and few recur.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
