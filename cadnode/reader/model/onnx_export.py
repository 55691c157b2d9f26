"""Exports a PyTorch module as an ONNX graph, so that a CPU can run it without PyTorch."""

import copy
import io
import warnings

import onnx
import torch
from torch import nn

from cadnode.errors import CadnodeError
from cadnode.reader.model.architecture import build_blank_inputs, get_fixed_input_side

_OPSET = 18


def export_graph(name: str, module: nn.Module, verifier_crop_px: int) -> bytes:
    """Returns a graph that names the module's weights without holding them. Raises CadnodeError if the export fails."""
    inputs = {key: torch.from_numpy(values) for key, values in build_blank_inputs(name, verifier_crop_px).items()}
    inputs["pictures"] = inputs["pictures"][:, None]
    dynamic_axes = {key: {0: "count"} for key in inputs}
    if not get_fixed_input_side(name, verifier_crop_px):
        dynamic_axes["pictures"] |= {2: "rows", 3: "columns"}
    exported = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                copy.deepcopy(module).cpu().eval(),
                tuple(inputs.values()),
                exported,  # type: ignore[arg-type]
                input_names=list(inputs),
                dynamic_axes=dynamic_axes,
                opset_version=_OPSET,
                export_params=False,
                do_constant_folding=False,  # ONNX Runtime folds, once it has the weights
                dynamo=False,  # torch.export takes minutes over an image of any size
            )
    except RuntimeError as error:
        raise CadnodeError(f"The {name} cannot be exported to ONNX. Choose another backbone: {error}") from error
    model = onnx.load_from_string(exported.getvalue())
    _convert_weights_to_initializers(model.graph, module)
    return model.SerializeToString()


def _convert_weights_to_initializers(graph: onnx.GraphProto, module: nn.Module) -> None:
    """Turns the weights from inputs into initializers with external data."""
    weights = {name: tensor for name, tensor in module.state_dict().items() if tensor.is_floating_point()}
    for weight_input in [graph_input for graph_input in graph.input if graph_input.name in weights]:
        graph.input.remove(weight_input)
    for alias in [node for node in graph.node if node.output[0] in weights]:
        graph.node.remove(alias)  # the exporter makes one of any weight that equals another
    for name, tensor in weights.items():
        constant = graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT, dims=tensor.shape)
        constant.data_location = onnx.TensorProto.EXTERNAL
        constant.external_data.add(key="location", value="weights")
