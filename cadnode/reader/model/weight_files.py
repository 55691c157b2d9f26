"""Serializes a network's weights as float16 safetensors files, sharded so that each is under 16 MiB."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import safetensors.numpy

from cadnode.errors import CadnodeError
from cadnode.reader.model.bundle import Weights

_MAX_SHARD_BYTES = 15 * 2**20  # of tensor data; the rest of 16 MiB is for the header


def convert_to_float16(name: str, weights: Weights) -> Weights:
    """Returns a copy of `weights` with floats in float16. Raises CadnodeError, naming `name`, unless all are finite."""
    converted = {}
    for key, array in weights.items():
        with np.errstate(over="ignore"):
            converted[key] = np.array(array, np.float16 if array.dtype.kind == "f" else array.dtype, order="C")
        if not np.isfinite(converted[key]).all():
            raise CadnodeError(f"The weights of the {name} do not fit in float16: {key} is not finite.")
    return converted


def serialize_weights(name: str, weights: Weights) -> dict[str, bytes]:
    """Returns the content of NAME.safetensors, or of NAME.001.safetensors and so on, by file name."""
    shards: list[Weights] = [{}]
    shard_bytes = 0
    for key, array in convert_to_float16(name, weights).items():
        for part in _split_tensor(f"{name}.{key}", array):
            if key in shards[-1] or shard_bytes + part.nbytes > _MAX_SHARD_BYTES:
                shards.append({})
                shard_bytes = 0
            shards[-1][key] = part
            shard_bytes += part.nbytes
    stems = [name] if len(shards) == 1 else [f"{name}.{index + 1:03}" for index in range(len(shards))]
    return {f"{stem}.safetensors": safetensors.numpy.save(shard) for stem, shard in zip(stems, shards, strict=True)}


def deserialize_weights(shards: Iterable[bytes]) -> Weights:
    """Joins `shards`, given in order. A tensor that occurs in several is concatenated along its first axis."""
    parts = defaultdict(list)
    for shard in shards:
        for key, array in safetensors.numpy.load(shard).items():
            parts[key].append(array)
    return {key: arrays[0] if len(arrays) == 1 else np.concatenate(arrays) for key, arrays in parts.items()}


def _split_tensor(name: str, array: np.ndarray) -> Iterator[np.ndarray]:
    """Yields slices of `array` along its first axis, each of at most _MAX_SHARD_BYTES."""
    if array.nbytes <= _MAX_SHARD_BYTES:
        yield array
        return
    row_count = _MAX_SHARD_BYTES // array[0].nbytes
    if not row_count:
        raise CadnodeError(f"Cannot shard {name} of shape {array.shape}: one row exceeds {_MAX_SHARD_BYTES} bytes.")
    for start in range(0, len(array), row_count):
        yield array[start : start + row_count]
