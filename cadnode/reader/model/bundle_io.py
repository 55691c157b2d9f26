"""A model bundle on disk: float16 weights, ONNX graphs, and a manifest that describes them and has their checksums."""

import hashlib
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

import safetensors
from pydantic import BaseModel, ConfigDict, ValidationError

from cadnode.errors import CadnodeError, format_validation_error
from cadnode.reader.model import format_1, format_2, format_3
from cadnode.reader.model.architecture import Architecture
from cadnode.reader.model.bundle import Bundle, StoredNetwork, Weights
from cadnode.reader.model.registry import load_model_class
from cadnode.reader.model.weight_files import deserialize_weights, serialize_weights

SHIPPED_BUNDLE = Path(__file__).parent / "weights"
_MANIFEST = "manifest.json"
_MANIFEST_CHECKSUM = "manifest.sha256"
_GRAPH = ".onnx"


class _Manifest(BaseModel):
    """The keys that describe the files. All other keys are those of the model type's description class."""

    model_config = ConfigDict(extra="allow")

    format_version: Literal[4]
    model_type: str
    sha256: dict[str, str]  # by file name
    architectures: dict[str, Architecture] = {}  # by network
    arrays: list[str] = []  # the names of the weights that are not a network's


def save_bundle(bundle: Bundle, directory: Path) -> None:
    """Writes `bundle` into `directory`, in the present format."""
    files: dict[str, bytes] = {}
    for name, weights in ({name: network.weights for name, network in bundle.networks.items()} | bundle.arrays).items():
        if not name.isidentifier():  # it becomes the part of a file name before the first dot
            raise CadnodeError(f"The name {name!r} in a bundle's networks or arrays is not an identifier.")
        files |= serialize_weights(name, weights)
    files |= {name + _GRAPH: network.graph for name, network in bundle.networks.items() if network.graph}
    manifest = _Manifest(
        format_version=4,
        model_type=bundle.model_type,
        sha256={name: _compute_sha256(content) for name, content in files.items()},
        architectures={name: network.architecture for name, network in bundle.networks.items() if network.architecture},
        arrays=list(bundle.arrays),
        **bundle.description.model_dump(mode="json"),
    )
    files[_MANIFEST] = f"{manifest.model_dump_json(indent=1)}\n".encode()
    files[_MANIFEST_CHECKSUM] = f"{_compute_sha256(files[_MANIFEST])}  {_MANIFEST}\n".encode()
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)


def load_bundle(directory: Path) -> Bundle:
    """Opens a bundle of any released format. Raises CadnodeError if it is incomplete or corrupt."""
    checksum = _read_verified(directory / _MANIFEST_CHECKSUM)[:64].decode(errors="replace")
    try:
        manifest = json.loads(_read_verified(directory / _MANIFEST, checksum))
        states, graphs = _read_files(directory, dict(manifest["sha256"]))
        if manifest["format_version"] == 1:
            manifest, states = format_1.upgrade(manifest, states)
        if manifest["format_version"] == 2:
            manifest, states = format_2.upgrade(manifest, states)
        if manifest["format_version"] == 3:
            manifest = format_3.upgrade(manifest, states)
        return _assemble_bundle(_Manifest.model_validate(manifest), states, graphs, checksum)
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        cause = (
            format_validation_error(error) if isinstance(error, ValidationError) else "its parts do not fit together."
        )
        raise CadnodeError(f"The model bundle {directory} is not one this release reads: {cause}") from error


def _read_files(directory: Path, digests: dict[str, Any]) -> tuple[dict[str, Weights], dict[str, bytes]]:
    """Returns the weights and the graphs by name, after checking each file against `digests`."""
    shards = defaultdict(list)
    graphs = {}
    for file_name, digest in sorted(digests.items()):
        path = directory / Path(file_name).name
        name = path.name.partition(".")[0]
        if path.suffix == _GRAPH:
            graphs[name] = _read_verified(path, digest)
        else:
            shards[name].append(_read_verified(path, digest))
    return {name: deserialize_weights(contents) for name, contents in shards.items()}, graphs


def _assemble_bundle(
    manifest: _Manifest, states: dict[str, Weights], graphs: dict[str, bytes], checksum: str
) -> Bundle:
    model_class = load_model_class(manifest.model_type)
    description = model_class.description_class.model_validate(manifest.model_extra)
    arrays = {name: states.pop(name) for name in manifest.arrays}
    networks = {}
    for name in sorted({*model_class.required_networks, *states, *graphs, *manifest.architectures}):
        networks[name] = StoredNetwork(states[name], manifest.architectures.get(name), graphs.get(name))
    return Bundle(manifest.model_type, description, networks, arrays, checksum)


def _read_verified(path: Path, checksum: str | None = None) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CadnodeError(f"The model bundle is incomplete: {path}: {error.strerror}.") from error
    if checksum is not None and _compute_sha256(content) != checksum:
        raise CadnodeError(f"The model bundle is damaged: {path} does not match its checksum.")
    return content


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
