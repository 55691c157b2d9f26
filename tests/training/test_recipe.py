import json

import pytest

from cadnode.errors import CadnodeError
from cadnode.reader.model.bundle_io import SHIPPED_BUNDLE, load_bundle
from cadnode.training.recipe import Recipe, load_recipe
from cadnode.training.run_directory import validate_run_directory

OVERRIDES = [
    ("tissue_segmenter", "anatomist", ".batch_size = 3"),
    ("calcification_filter", "speck_filter", ".tuning = []"),
    ("feature_extractor", "describer", '.backbone = "resnet18"'),
    ("synthetic_mass_fraction", "drawn_share", " = 0.5"),
    ("synthetic_distortion_fraction", "warped_share", " = 0.5"),
    ("benign_object_fraction", "benign_object_share", " = 0.5"),
    ("false_positive_rates", "clear_breasts_called", " = [0.1, 0.2, 0.3]"),
]


def parse_recipe(directory, text):
    path = directory / "recipe.toml"
    path.write_text(text)
    return load_recipe(path)


@pytest.mark.parametrize(("name", "alias", "assignment"), OVERRIDES)
def test_load_recipe_accepts_name_or_alias(tmp_path, name, alias, assignment):
    recipe = parse_recipe(tmp_path, name + assignment)
    assert recipe == parse_recipe(tmp_path, alias + assignment)
    assert [key for key, value in recipe if value != getattr(Recipe(), key)] == [name]


@pytest.mark.parametrize(("name", "alias", "assignment"), OVERRIDES)
def test_run_started_with_alias_resumes_with_name(tmp_path, name, alias, assignment):
    for key in (alias, name):
        validate_run_directory(tmp_path, [], [], parse_recipe(tmp_path, key + assignment), None)
    stored_recipe = json.loads((tmp_path / "run.json").read_text())["recipe"]
    assert alias in stored_recipe and name not in stored_recipe
    with pytest.raises(CadnodeError, match=r"run\.json has a different recipe\."):
        validate_run_directory(tmp_path, [], [], Recipe(), None)


def test_load_recipe_rejects_name_together_with_alias(tmp_path):
    with pytest.raises(CadnodeError, match="drawn_share is another name for synthetic_mass_fraction"):
        parse_recipe(tmp_path, "drawn_share = 0.2\nsynthetic_mass_fraction = 0.3")


@pytest.mark.parametrize("key", ["synthetic_mass_fraction", "drawn_share"])
def test_load_recipe_names_invalid_key_as_written(tmp_path, key):
    with pytest.raises(CadnodeError, match=f"{key}: Input should be less than"):
        parse_recipe(tmp_path, f"{key} = 2")


def test_default_recipe_equals_recipe_of_shipped_bundle():
    assert Recipe.model_validate(load_bundle(SHIPPED_BUNDLE).description.recipe) == load_recipe(None)
