"""Runs the networks on a CPU with ONNX Runtime, which starts and runs faster than PyTorch and needs less memory."""

from functools import cache
from typing import Any

import numpy as np
import onnxruntime

from cadnode.errors import CadnodeError
from cadnode.reader.inference.backend import Backend, check_finite
from cadnode.reader.model.bundle import Bundle, StoredNetwork

_FATAL_ERRORS_ONLY = 4


class OnnxNetwork:
    """Calls an ONNX graph with NumPy arrays."""

    def __init__(self, network: StoredNetwork, threads: int) -> None:
        _register_shared_allocator()
        floats = {name: array.astype(np.float32) for name, array in network.weights.items() if array.dtype.kind == "f"}
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in floats.values()]
        options = onnxruntime.SessionOptions()
        options.add_external_initializers(list(floats), values)
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # every breast has another size
        options.log_severity_level = _FATAL_ERRORS_ONLY
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(network.graph, options, providers=["CPUExecutionProvider"])
        self._input_names = [graph_input.name for graph_input in self._session.get_inputs()]

    def __call__(self, images: np.ndarray, *extra_inputs: np.ndarray) -> list[np.ndarray]:
        """Returns the graph's outputs. Raises FloatingPointError unless they are finite."""
        inputs = [np.ascontiguousarray(values, np.float32) for values in (images[:, None], *extra_inputs)]
        return check_finite(self._session.run(None, dict(zip(self._input_names, inputs, strict=True))))


def open_onnx_backend(bundle: Bundle, threads: int) -> Backend:
    """Opens the graphs of a bundle that has one for each network. `threads` counts the caller's own."""
    calls: dict[str, Any] = {}
    for name, network in bundle.networks.items():
        try:
            calls[name] = OnnxNetwork(network, threads)
        except Exception as error:  # ONNX Runtime's errors share no narrower class
            raise CadnodeError(f"The model bundle's weights do not fit its network {name}.") from error
    return Backend(**calls)


@cache
def _register_shared_allocator() -> None:
    """Lets all networks use the same working memory, of which each would otherwise keep its own peak."""
    onnxruntime.disable_telemetry_events()
    allocator = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", allocator, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))
