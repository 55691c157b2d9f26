import shutil
from dataclasses import replace

from cadnode import read_study
from cadnode.reader.model.bundle_io import SHIPPED_BUNDLE, load_bundle, save_bundle
from tests.support.images import make_small_mammogram


def test_a_bundle_is_loaded_once_and_again_after_it_is_rewritten(tmp_path):
    directory = shutil.copytree(SHIPPED_BUNDLE, tmp_path / "bundle")
    first_model = read_study(make_small_mammogram(), bundle=directory).model
    assert read_study(make_small_mammogram(), bundle=directory).model is first_model
    bundle = load_bundle(directory)
    save_bundle(replace(bundle, description=bundle.description.model_copy(update={"recipe": {}})), directory)
    assert (
        read_study(make_small_mammogram(), bundle=directory).model.checksum
        == load_bundle(directory).checksum
        != first_model.checksum
    )
