"""Fits the cascade of linear SVMs. Its features are frozen, so it can be refitted for every held-out patient."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from cadnode.corpus.dataset import CorpusImage
from cadnode.findings.mammogram import Acquisition
from cadnode.reader.anatomy.segmentation import Anatomy
from cadnode.reader.distortion.parenchyma import sample_parenchyma, segment_parenchyma
from cadnode.reader.distortion.region_features import NOMINAL_SIDE_MM, SCALES, FeatureMap, extract_feature_map
from cadnode.reader.distortion.svm_cascade import DESCRIPTION_LENGTH, LEVEL_COUNT, SvmCascade
from cadnode.reader.inference.backend import NetworkCall
from cadnode.reader.preprocessing.breast import COARSE_MM, PreprocessedImage
from cadnode.training.data.annotations import AnnotatedImage

_SHIFTS = 0.15 * NOMINAL_SIDE_MM * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
_QUARTER_TURNS = (0, 1, 2)
_NEGATIVES_PER_IMAGE = 150
_MAX_PCA_EXAMPLE_COUNT = 20_000
_SVM_C = 3e-4
_POSITIVE_WEIGHT = 3.0  # a positive must pass five levels, and a negative need fail only one


@dataclass(frozen=True, eq=False)
class CascadeExamples:
    """The cascade's training examples from one image."""

    image: CorpusImage
    features: FeatureMap
    positives: np.ndarray  # pooled features of its distortions, augmented
    log_sizes: np.ndarray  # of each positive's box
    negatives: np.ndarray  # pooled features of parenchyma away from any lesion


def extract_examples(
    case: AnnotatedImage, breast: PreprocessedImage, anatomy: Anatomy, extractor: NetworkCall
) -> CascadeExamples:
    """Pools the features of an image's distortions, and of its normal parenchyma."""
    features = extract_feature_map(extractor, breast.coarse, breast.background)
    points = sample_parenchyma(segment_parenchyma(breast, anatomy))
    is_normal = [case.image.findings_complete and case.has_clearance(point, NOMINAL_SIDE_MM / 2) for point in points]
    negatives = features.pool(points[np.flatnonzero(is_normal)])
    negatives = np.random.default_rng(0).permutation(negatives)[:_NEGATIVES_PER_IMAGE]

    positives = [negatives[:0]]
    log_sizes = [np.empty((0, 2))]
    distortions = [lesion for lesion in case.lesions if lesion.label.is_distortion]
    if distortions:
        centres = np.array([lesion.centre for lesion in distortions])
        sizes = np.log([2 * lesion.half_size for lesion in distortions])
        # The whole image is rotated, since the network's receptive field extends beyond the region.
        for turns, is_mirrored in product(_QUARTER_TURNS, (False, True)):
            pixels, transformed_centres = _mirror_and_rotate(breast.coarse, centres, turns, is_mirrored)
            shifted = (transformed_centres[:, None] + _SHIFTS).reshape(-1, 2)
            positives.append(extract_feature_map(extractor, pixels, breast.background).pool(shifted))
            turned_sizes = sizes[:, ::-1] if turns % 2 else sizes
            log_sizes.append(np.repeat(turned_sizes, len(_SHIFTS) * len(SCALES), axis=0))
    return CascadeExamples(case.image, features, np.concatenate(positives), np.concatenate(log_sizes), negatives)


def _mirror_and_rotate(
    pixels: np.ndarray, points: np.ndarray, turns: int, is_mirrored: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Mirrors `pixels` at COARSE_MM and rotates them by `turns` quarter turns. Transforms `points` to match."""
    x, y = points.T
    if is_mirrored:
        x = pixels.shape[1] * COARSE_MM - x
        pixels = pixels[:, ::-1]
    for _ in range(turns):
        x, y = y, pixels.shape[1] * COARSE_MM - x
        pixels = np.rot90(pixels)
    return pixels, np.column_stack([x, y])


def _select_distortion_datasets(examples: list[CascadeExamples]) -> list[CascadeExamples]:
    datasets = {example.image.dataset for example in examples if len(example.positives)}
    return [example for example in examples if example.image.dataset in datasets]


def can_fit_cascade(examples: list[CascadeExamples], min_negative_count: int = DESCRIPTION_LENGTH) -> bool:
    """Returns whether the data sets that have distortions also have enough normal regions."""
    return sum(len(example.negatives) for example in _select_distortion_datasets(examples)) >= min_negative_count


def fit_projection(examples: list[CascadeExamples], seed: int) -> SvmCascade:
    """Fits the part that needs no distortion: a cascade without levels, which describes regions."""
    all_negatives = np.concatenate([example.negatives for example in examples])
    means = []
    for acquisition in Acquisition:
        negatives = [
            example.negatives
            for example in examples
            if example.image.acquisition is acquisition and len(example.negatives)
        ]
        means.append(np.concatenate(negatives or [all_negatives]).mean(axis=0))
    sample = np.random.default_rng(seed).permutation(all_negatives)[:_MAX_PCA_EXAMPLE_COUNT]
    deviation = sample.std(axis=0) + 1e-3
    pca = PCA(min(DESCRIPTION_LENGTH, *sample.shape), random_state=seed).fit(sample / deviation)
    projection = pca.components_.T / deviation[:, None] / np.sqrt(pca.explained_variance_ + 0.05)
    return SvmCascade(np.array(means), projection.astype(np.float32), levels=np.empty(0), box=np.empty(0))


class CascadeFitter:
    """Holds the descriptions of all examples, so that the cascade can be fitted many times."""

    def __init__(self, examples: list[CascadeExamples], projection_only: SvmCascade, seed: int) -> None:
        self._projection_only = projection_only
        self._seed = seed
        examples = _select_distortion_datasets(examples)
        self._images = [example.image for example in examples]
        self._datasets = np.array([image.dataset for image in self._images])
        self._log_sizes = np.concatenate([example.log_sizes for example in examples])
        self._positives = np.concatenate(
            [projection_only.describe(example.positives, example.image.acquisition) for example in examples]
        )
        self._negatives = np.concatenate(
            [projection_only.describe(example.negatives, example.image.acquisition) for example in examples]
        )
        self._image_of_positive = np.repeat(np.arange(len(examples)), [len(example.positives) for example in examples])
        self._image_of_negative = np.repeat(np.arange(len(examples)), [len(example.negatives) for example in examples])

    def fit(self, excluded_patients: Container[str] = ()) -> SvmCascade:
        """Fits the cascade on all patients except `excluded_patients`."""
        random = np.random.default_rng(self._seed)
        is_allowed = np.array([image.patient_id not in excluded_patients for image in self._images])
        # Each region of a lesion at one of its scales, so that there are 30 of each.
        positive_indices = np.arange(0, len(self._positives), len(SCALES))
        positive_indices = positive_indices + random.integers(len(SCALES), size=len(positive_indices))
        positive_indices = positive_indices[is_allowed[self._image_of_positive[positive_indices]]]
        positives = self._positives[positive_indices]
        positive_counts = Counter(self._datasets[self._image_of_positive[positive_indices]])
        pools = {}
        for name in positive_counts:
            is_usable = is_allowed & (self._datasets == name)
            pools[name] = np.flatnonzero(is_usable[self._image_of_negative])

        levels = []
        lowest_margin = np.full(len(self._negatives), np.inf)
        for _ in range(LEVEL_COUNT):  # every level sees all positives, those that the last one rejected too
            negative_indices = [
                _sample_hard_negatives(pools[name], lowest_margin, count, random)
                for name, count in positive_counts.items()
            ]
            inputs = np.concatenate([positives, self._negatives[np.concatenate(negative_indices)]])
            labels = (np.arange(len(inputs)) < len(positives)).astype(int)
            svm = LinearSVC(C=_SVM_C, class_weight={1: _POSITIVE_WEIGHT}, tol=1e-2, dual=False).fit(inputs, labels)
            levels.append(np.append(svm.coef_[0], svm.intercept_))
            margins = self._negatives @ svm.coef_[0].astype(np.float32) + svm.intercept_
            lowest_margin = np.minimum(lowest_margin, margins)
        box = Ridge(alpha=len(positives)).fit(positives, self._log_sizes[positive_indices])
        return replace(self._projection_only, levels=np.array(levels), box=np.column_stack([box.coef_, box.intercept_]))


def _sample_hard_negatives(
    pool: np.ndarray, margins: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Samples `count` of `pool` that passed every level so far. With too few, takes those of the highest `margins`."""
    passed = pool[margins[pool] > 0]
    if len(passed) >= count:
        return random.choice(passed, count, replace=False)
    return pool[np.argsort(-margins[pool])[:count]]


def fit_cascade(examples: list[CascadeExamples], seed: int) -> SvmCascade:
    """Fits the projection and the cascade on all examples."""
    return CascadeFitter(examples, fit_projection(examples, seed), seed).fit()
