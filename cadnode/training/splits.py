"""Divides a corpus into the patients that networks are trained on, calibrated on, and tested on."""

import math
from dataclasses import dataclass, field, replace

from cadnode.corpus.breasts import group_by
from cadnode.corpus.dataset import CorpusImage
from cadnode.corpus.patches import CalcificationPatch
from cadnode.corpus.patient_digests import build_training_patient_predicate
from cadnode.errors import CadnodeError
from cadnode.reader.model.bundle import Bundle
from cadnode.training.recipe import Recipe

_MAX_SAMPLED_COUNT = 100  # training images of one data set that are read for the scorers of density and category


@dataclass(frozen=True)
class Split:
    """The images and patches of one set of networks."""

    name: str
    training: list[CorpusImage]
    held_out: list[CorpusImage]
    training_patches: list[CalcificationPatch]
    held_out_patches: list[CalcificationPatch]
    sampled: list[CorpusImage] = field(default_factory=list)  # training images that are read for the scorers too
    searches_by_cascade: bool = False  # whether the held-out images are searched by every distortion method
    is_test: bool = False  # whether the held-out patients are used for metrics alone, and for no scorer or threshold


def split_corpus(
    images: list[CorpusImage], patches: list[CalcificationPatch], recipe: Recipe, start: Bundle | None
) -> list[Split]:
    """Returns a run's splits. The networks of the last one go into the bundle."""
    test_folds = set(recipe.test_folds).difference(*recipe.cross_validation)
    test = [image for image in images if image.fold in test_folds or image.dataset in recipe.test_datasets]
    test_patches = [patch for patch in patches if patch.fold in test_folds or patch.source in recipe.test_datasets]
    test_patients = {row.patient_id for row in (*test, *test_patches)}  # type: ignore[attr-defined]
    development = [image for image in images if image.patient_id not in test_patients]
    if start or not recipe.cross_validation or len({image.fold for image in development}) < 2:
        return [_split_once(images, patches, recipe, start)]

    development_patches = [patch for patch in patches if patch.patient_id not in test_patients]
    splits = [_split_by_folds(development, development_patches, folds) for folds in recipe.cross_validation]
    splits = [split for split in splits if split.held_out]
    if not splits:
        raise CadnodeError("The corpus has none of the folds that the recipe's cross_validation names.")
    splits[0] = replace(splits[0], searches_by_cascade=True)  # it doubles the time, and its scorers are small
    return [
        *splits,
        Split("final", _select_trainable(development), test, development_patches, test_patches, is_test=True),
    ]


def _split_once(
    images: list[CorpusImage], patches: list[CalcificationPatch], recipe: Recipe, start: Bundle | None
) -> Split:
    fold = recipe.validation_fold
    split = _split_by_folds(images, patches, (fold,))
    training_patients = {image.patient_id for image in split.training}
    held_out = [image for image in images if image.patient_id not in training_patients]
    if start:
        is_known = build_training_patient_predicate(start.description)
        held_out = [image for image in held_out if not is_known(image)]
    elif not any(image.findings_complete for image in held_out):
        raise CadnodeError(f"Thresholds are set on fold {fold}, which has no image with findings_complete 1.")
    sampled = _sample_patients([image for image in split.training if image.density or image.category])
    return Split(
        split.name,
        split.training,
        held_out,
        split.training_patches,
        split.held_out_patches,
        sampled,
        searches_by_cascade=not start,
    )


def _split_by_folds(images: list[CorpusImage], patches: list[CalcificationPatch], folds: tuple[int, ...]) -> Split:
    names = [str(fold) for fold in folds]
    training = _select_trainable([image for image in images if image.fold not in folds])
    if not any(label.is_mass for image in training if image.findings_complete for label in image.labels):
        outside = " and ".join(names)
        raise CadnodeError(f"Training needs a mass on an image with findings_complete 1, outside fold {outside}.")
    return Split(
        name="-".join(["without-fold", *names]),
        training=training,
        held_out=[image for image in images if image.fold in folds],
        training_patches=[patch for patch in patches if patch.fold not in folds],
        held_out_patches=[patch for patch in patches if patch.fold in folds],
    )


def _select_trainable(images: list[CorpusImage]) -> list[CorpusImage]:
    """Returns the patients that a network can learn from. One that only has `malignant` is used for thresholds."""
    patients = {
        image.patient_id
        for image in images
        if image.findings_complete or image.labels or image.category or image.density or image.tissue_file
    }
    return [image for image in images if image.patient_id in patients]


def _sample_patients(images: list[CorpusImage]) -> list[CorpusImage]:
    """Returns the images of evenly spaced patients of each data set."""
    selected = []
    for members in group_by(images, lambda image: image.dataset):
        step = math.ceil(len(members) / _MAX_SAMPLED_COUNT)
        for patient in group_by(members, lambda image: image.patient_id)[::step]:
            selected += patient
    return selected
