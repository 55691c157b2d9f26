"""The content segmenter's examples, and a whole run of `cadnode train --content-segmenter`."""

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from cadnode.cli import app
from cadnode.corpus.dataset import load_corpus
from cadnode.reader.preprocessing.content import Content, open_segmenter, segment_content
from cadnode.training.content.bands import draw_paddle_edge
from cadnode.training.content.canvas import Canvas
from cadnode.training.content.devices import draw_dense_mass, draw_device, draw_implant, draw_small_object
from cadnode.training.content.objective import ContentObjective
from cadnode.training.content.sources import cache_source, load_source
from cadnode.training.recipe import Recipe, load_recipe
from tests.support.corpus import write_corpus

RECIPE = """
imagenet = false
[content_segmenter]
architecture = {backbone = "test_efficientnet", head_channels = 8}
batch_size = 2
phases = [{steps = 3, depth = 1, learning_rate = 0.01, final_learning_rate = 0}]
"""


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("content") / "corpus")


@pytest.fixture(scope="module")
def sources(corpus):
    return {cache_source(image, corpus.parent / "cache"): image for image in load_corpus(corpus)[2:4]}


def draw_on_source(sources, draw, seed):
    source = load_source(next(iter(sources)))
    pixels = 0.5 * source.pixels / source.pixels.max()
    canvas = Canvas(pixels.copy(), source.tissue.astype(np.uint8))
    draw(canvas, np.random.default_rng(seed))
    return canvas, canvas.pixels - pixels, source.tissue


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("draw", "label"),
    [(draw_device, Content.DEVICE), (draw_implant, Content.IMPLANT), (draw_paddle_edge, Content.BAND)],
)
def test_artefact_is_labelled_where_it_brightens_the_image(sources, draw, label, seed):
    canvas, change, _ = draw_on_source(sources, draw, seed)
    assert np.median(change[canvas.labels == label]) > 0.02
    assert np.percentile(np.abs(change[canvas.tissue]), 80) < 0.02


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("draw", [draw_dense_mass, draw_small_object])
def test_masses_and_small_objects_keep_the_label_of_tissue(sources, draw, seed):
    canvas, change, tissue = draw_on_source(sources, draw, seed)
    assert change.max() > 0.05
    assert (canvas.tissue == tissue).all()


def test_batch_depends_on_its_seed_alone_and_has_every_class(sources):
    objective = ContentObjective(sources, batch_size=24)
    first, second = (objective.sample_batch(np.random.default_rng(1)) for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert first["pixels"].isfinite().all()
    assert first["maps"].amax((0, 2, 3)).tolist() == [1] * len(Content)
    assert set(first["is_mammogram"].tolist()) == {0, 1}


def test_recipe_file_overrides_single_keys_of_the_content_segmenter(tmp_path):
    (tmp_path / "recipe.toml").write_text("content_segmenter.batch_size = 3")
    assert load_recipe(tmp_path / "recipe.toml").content_segmenter == Recipe().content_segmenter.model_copy(
        update={"batch_size": 3}
    )


@pytest.mark.slow
def test_command_trains_without_the_test_fold_and_writes_weights_that_preprocessing_opens(corpus, tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE)
    arguments = [
        "train",
        corpus,
        "--content-segmenter",
        "--recipe",
        tmp_path / "recipe.toml",
        "--out",
        tmp_path / "run",
    ]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert len(list((tmp_path / "run/cache").iterdir())) == sum(image.fold != 0 for image in load_corpus(corpus))
    image = np.random.default_rng(0).random((75, 41), np.float32)
    assert segment_content(image, open_segmenter(tmp_path / "run/weights")).labels.shape == image.shape
