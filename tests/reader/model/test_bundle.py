import hashlib
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.optim.swa_utils import update_bn

from cadnode.errors import CadnodeError
from cadnode.reader.inference.batch_norm_fusion import fuse_batch_norm
from cadnode.reader.model.architecture import Architecture
from cadnode.reader.model.bundle import StoredNetwork
from cadnode.reader.model.bundle_io import SHIPPED_BUNDLE, load_bundle, save_bundle
from cadnode.reader.model.networks import Detector, Verifier
from tests.support.score_model import MODEL_NAME, MODEL_TYPE, install_model_type, make_bundle, write_bundle


@pytest.mark.parametrize("name", sorted(path.name for path in SHIPPED_BUNDLE.iterdir()))
def test_load_bundle_rejects_corrupt_or_missing_file(tmp_path, name):
    directory = shutil.copytree(SHIPPED_BUNDLE, tmp_path / "bundle")
    (directory / name).write_bytes(b"!" + (directory / name).read_bytes()[1:])
    with pytest.raises(CadnodeError, match="damaged"):
        load_bundle(directory)
    (directory / name).unlink()
    with pytest.raises(CadnodeError, match=f"incomplete.*{name}"):
        load_bundle(directory)


@pytest.mark.parametrize("backbone", ["resnet50.a1_in1k", "vgg16.tv_in1k"])
def test_networks_accept_published_backbones(backbone):
    architecture = Architecture(backbone=backbone)
    with torch.device("meta"):  # computes shapes without weights
        crops = torch.zeros(2, 1, 64, 64)
        assert Detector(architecture)(crops).logit.shape == (2, 8, 8)
        assert Verifier(architecture)(crops, torch.zeros(2), torch.zeros(2)).inside.shape == (2, 32, 32)


def rewrite_manifest(directory, **changes):
    content = json.dumps(json.loads((directory / "manifest.json").read_text()) | changes).encode()
    (directory / "manifest.json").write_bytes(content)
    (directory / "manifest.sha256").write_text(hashlib.sha256(content).hexdigest())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 5}, "format_version"),
        ({"model_type": "other"}, "'other' is not installed.*cadnode.models"),
        ({"name": "two\nlines"}, "name"),
        ({"unknown_key": 1}, "unknown_key"),
        ({"preprocessing": {"spacing_mm": 0.4}}, "spacing_mm is 0.4"),
        ({"operating_points": {}}, "both empty"),
        ({"image_operating_points": {"film": []}}, "no point for film or digital"),
        ({"sha256": {}, "architectures": {}, "arrays": []}, "do not fit together"),
    ],
)
def test_load_bundle_refuses_an_invalid_manifest(reader, tmp_path, changes, message):
    save_bundle(reader.bundle, tmp_path)
    rewrite_manifest(tmp_path, **changes)
    with pytest.raises(CadnodeError, match=message):
        load_bundle(tmp_path)


def test_manifest_states_type_name_preprocessing_and_training_cost(score_bundle):
    write_bundle(score_bundle, core_hours=2.5, gpu_hours=0.25)
    manifest = json.loads((score_bundle / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["model_type"], manifest["name"]) == (4, MODEL_TYPE, MODEL_NAME)
    assert manifest["preprocessing"] == {"spacing_mm": 0.5, "margin_mm": 5, "min_z_score": -4, "max_z_score": 8}
    assert (manifest["core_hours"], manifest["gpu_hours"]) == (2.5, 0.25)
    assert load_bundle(score_bundle).description == make_bundle(core_hours=2.5, gpu_hours=0.25).description


def test_save_bundle_shards_a_large_network_into_float16_files_under_16_mib(score_bundle):
    random = np.random.default_rng(0)
    weights = {f"block.{index}": random.random((1000, 2000), np.float32) for index in range(5)}
    weights |= {"larger_than_a_shard": random.random((5000, 2000), np.float32), "step_count": np.array(7)}
    save_bundle(replace(make_bundle(), networks={"encoder": StoredNetwork(weights)}), score_bundle)
    shards = sorted(score_bundle.glob("encoder.*.safetensors"))
    assert len(shards) >= 3 and max(shard.stat().st_size for shard in shards) < 16 * 2**20
    loaded = load_bundle(score_bundle).networks["encoder"].weights
    assert loaded.keys() == weights.keys()
    for key, array in weights.items():
        expected = array if key == "step_count" else array.astype(np.float16)
        np.testing.assert_array_equal(loaded[key], expected, strict=True)
    shards[1].unlink()
    with pytest.raises(CadnodeError, match=f"incomplete.*{shards[1].name}"):
        load_bundle(score_bundle)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"head": {"weight": np.array([1e6])}}, "head do not fit in float16"),
        ({"head.1": {}}, "not an identifier"),
        ({"head": {"weight": np.zeros((1, 2**23), np.float16)}}, "Cannot shard head.weight"),
    ],
)
def test_save_bundle_refuses_weights_that_it_cannot_store(tmp_path, arrays, message):
    with pytest.raises(CadnodeError, match=message):
        save_bundle(replace(make_bundle(), arrays=arrays), tmp_path)


@pytest.mark.parametrize(
    ("target", "message"),
    [("no_such_module:Model", "Cannot import no_such_module"), ("pathlib:Path", "not a subclass")],
)
def test_load_bundle_names_a_broken_entry_point(tmp_path, monkeypatch, target, message):
    install_model_type(tmp_path / "site-packages", monkeypatch, target)
    with pytest.raises(CadnodeError, match=message):
        load_bundle(write_bundle(tmp_path / "bundle"))


def test_the_shipped_bundle_is_small_and_names_its_data():
    sizes = [path.stat().st_size for path in SHIPPED_BUNDLE.iterdir()]
    assert max(sizes) < 16 * 2**20 and sum(sizes) < 30e6
    assert set(load_bundle(SHIPPED_BUNDLE).description.data_terms) == {
        "cbis",
        "cesm",
        "cmmd",
        "inbreast",
        "mias",
        "screening",
        "tissue",
    }


@pytest.mark.parametrize("backbone", ["test_efficientnet", "test_resnet", "resnetv2_18", "densenet121"])
def test_fuse_batch_norm_preserves_outputs(backbone):
    torch.manual_seed(0)
    network = Detector(Architecture(backbone=backbone, deepest_stride=8))
    pixels = torch.randn(2, 1, 64, 96)
    update_bn([3 * pixels + 1], network)
    fused = fuse_batch_norm(network.eval())
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused.merge.modules())
    assert torch.allclose(fused(pixels).attributes, network(pixels).attributes, atol=1e-3, rtol=1e-3)
