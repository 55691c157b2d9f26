import pytest

from cadnode.corpus.dataset import load_corpus
from cadnode.corpus.patches import load_patches
from cadnode.errors import CadnodeError
from cadnode.training.recipe import Recipe, load_recipe
from cadnode.training.splits import split_corpus
from tests.support.corpus import write_corpus
from tests.support.peers import get_test_data_path


@pytest.fixture
def images(tmp_path):
    return load_corpus(write_corpus(tmp_path / "corpus"))


def get_folds(images):
    return {image.fold for image in images}


def get_patients(rows):
    return {row.patient_id for row in rows}


def test_each_fold_group_is_held_out_once_and_final_split_trains_on_all(images):
    splits = split_corpus(images, [], Recipe(cross_validation=((0,), (1, 2), (3,))), None)
    assert [(get_folds(split.training), get_folds(split.held_out)) for split in splits] == [
        ({1}, {0}),
        ({0}, {1}),
        ({0, 1}, set()),
    ]
    assert [split.name for split in splits] == ["without-fold-0", "without-fold-1-2", "final"]


@pytest.fixture(scope="module")
def real_corpus():
    images = load_corpus(get_test_data_path("data"))
    return images, load_patches(get_test_data_path("data"), images)


@pytest.mark.parametrize("test_datasets", [(), ("cmmd",)])
def test_test_patients_are_excluded_from_training_and_calibration(real_corpus, test_datasets):
    *calibrating, final = split_corpus(*real_corpus, Recipe(test_datasets=test_datasets), None)
    test_patients = get_patients(final.held_out + final.held_out_patches)
    assert len(real_corpus[1]) > 1000
    assert final.is_test and test_patients == get_patients(
        [image for image in real_corpus[0] if image.fold == 0 or image.dataset in test_datasets]
        + [patch for patch in real_corpus[1] if patch.fold == 0 or patch.source in test_datasets]
    )
    for split in (*calibrating, final):
        held_out = get_patients(split.held_out + split.held_out_patches)
        assert get_patients(split.training + split.training_patches).isdisjoint(held_out | test_patients)
        assert split is final or held_out.isdisjoint(test_patients)


def test_corpus_with_two_folds_is_split_once(images):
    [split] = split_corpus(images, [], Recipe(), None)
    assert (get_folds(split.training), get_folds(split.held_out), split.is_test) == ({1}, {0}, False)


def test_split_corpus_rejects_groups_without_images(images):
    with pytest.raises(CadnodeError, match="none of the folds"):
        split_corpus(images, [], Recipe(cross_validation=((3,), (4,)), test_folds=()), None)


def test_load_recipe_rejects_fold_in_two_groups(tmp_path):
    (tmp_path / "recipe.toml").write_text("cross_validation = [[0, 1], [1, 2]]")
    with pytest.raises(CadnodeError, match=r"cross_validation.*one group only"):
        load_recipe(tmp_path / "recipe.toml")
