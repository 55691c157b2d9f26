import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from cadnode.errors import CadnodeError
from cadnode.reader.inference.onnx_backend import OnnxNetwork
from cadnode.reader.inference.torch_backend import open_torch_backend
from cadnode.reader.model.architecture import build_blank_inputs, get_fixed_input_side
from cadnode.reader.model.bundle import StoredNetwork
from cadnode.reader.model.networks import CalcificationFilter
from cadnode.reader.model.onnx_export import export_graph
from cadnode.reader.reader import Reader
from cadnode.settings import ReaderSettings
from tests.support.images import make_mammogram, save


def test_graphs_match_modules_at_untraced_input_sizes(reader):
    bundle = reader.bundle
    graphs = reader.model.backend
    modules = open_torch_backend(bundle, "cpu", threads=1, half_precision_batches=False)
    random = np.random.default_rng(0)
    for name in bundle.networks:
        side = get_fixed_input_side(name, bundle.description.verifier_crop_px)
        images = random.normal(size=(3, side or 160, side or 96)).astype(np.float32)
        extra_inputs = [
            random.random(3, np.float32) for _ in build_blank_inputs(name, bundle.description.verifier_crop_px)
        ][1:]
        outputs = [getattr(backend, name)(images, *extra_inputs) for backend in (graphs, modules)]
        for actual, expected in zip(*outputs, strict=True):
            np.testing.assert_allclose(actual, expected, atol=5e-3, rtol=1e-3, err_msg=name)


def test_the_shipped_model_reads_on_the_cpu_without_pytorch(tmp_path):
    [path] = save(tmp_path, make_mammogram(mass=True))
    program = (
        "import sys, cadnode\n"
        "assert cadnode.read_study([sys.argv[1]], device='cpu').images[0].shown\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)


@pytest.mark.parametrize("has_graph", [True, False])
def test_reader_rejects_network_with_missing_weight(reader, has_graph):
    detector = reader.bundle.networks["detector"]
    weights = {name: array for name, array in detector.weights.items() if name != "maps.bias"}
    incomplete = replace(detector, weights=weights, graph=detector.graph if has_graph else None)
    bundle = replace(reader.bundle, networks=reader.bundle.networks | {"detector": incomplete})
    with pytest.raises(CadnodeError, match="do not fit its network detector"):
        Reader(bundle, ReaderSettings(device="cpu"))


def test_export_graph_raises_for_unsupported_operator():
    class FourierNetwork(torch.nn.Module):
        def forward(self, images):
            return torch.fft.fft2(images).abs()

    with pytest.raises(CadnodeError, match=r"detector cannot be exported to ONNX.*fft"):
        export_graph("detector", FourierNetwork(), 128)


def test_exported_graph_runs_when_weight_tensors_are_equal():
    untrained = CalcificationFilter().eval()  # its batch norms start with many equal tensors
    weights = {name: tensor.numpy() for name, tensor in untrained.state_dict().items()}
    stored = StoredNetwork(weights, graph=export_graph("calcification_filter", untrained, 128))
    patches = np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
    [logits] = OnnxNetwork(stored, threads=1)(patches)
    assert logits == pytest.approx(untrained(torch.from_numpy(patches)[:, None]).tolist(), abs=1e-3)
