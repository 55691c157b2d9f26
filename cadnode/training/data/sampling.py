"""Decides how often training samples each image, lesion and false positive."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

import numpy as np
from scipy.special import expit

from cadnode.findings.mammogram import Acquisition
from cadnode.reader.masses.candidates import Candidate
from cadnode.training.data.annotations import LesionTarget
from cadnode.training.data.cache import TrainingImage
from cadnode.training.recipe import Recipe

_MAX_ATTEMPT_COUNT = 8

Item = TypeVar("Item")


class WeightedPool(Generic[Item]):
    """Samples items in proportion to their weights, in logarithmic time."""

    def __init__(self, weighted_items: Iterable[tuple[Item, float]]) -> None:
        pairs = [(item, weight) for item, weight in weighted_items if weight > 0]
        self._items = [item for item, _ in pairs]
        self._cumulative_weights = np.cumsum([weight for _, weight in pairs])

    def __len__(self) -> int:
        return len(self._items)

    def sample(self, random: np.random.Generator) -> Item:
        """Returns one item."""
        return self._items[np.searchsorted(self._cumulative_weights, random.uniform(0, self._cumulative_weights[-1]))]


class Sampler:
    """Samples positives and negatives from the data sets in one proportion, so that appearance predicts no label."""

    def __init__(
        self, cases: list[TrainingImage], recipe: Recipe, candidates: Mapping[str, list[Candidate]] | None = None
    ) -> None:
        weights = _compute_image_weights([case for case in cases if case.has_negatives or case.lesions], recipe)
        self.images = WeightedPool(weights.items())
        self.backgrounds = WeightedPool((case, weight) for case, weight in weights.items() if case.has_negatives)
        self.digital_backgrounds = WeightedPool(
            (case, 1) for case in cases if case.has_negatives and case.image.acquisition is Acquisition.DIGITAL
        )
        self.lesions = WeightedPool(
            ((case, lesion), weight * fraction)
            for case, weight in weights.items()
            for lesion, fraction in compute_lesion_fractions(case)
            if lesion.is_soft_tissue_lesion or (lesion.label.is_soft_tissue and not lesion.may_be_cancer)
        )
        self.false_positives = WeightedPool(_compute_false_positive_weights(weights, candidates or {}))

    def sample_normal_point(
        self, random: np.random.Generator, margin_mm: float, clearance_mm: float
    ) -> tuple[TrainingImage, np.ndarray] | None:
        """Returns a point margin_mm inside a breast and clearance_mm from its lesions, if a few attempts find one."""
        for _ in range(_MAX_ATTEMPT_COUNT):
            case = self.backgrounds.sample(random)
            point = case.sample_point(random, margin_mm)
            if case.has_clearance(point, clearance_mm):
                return case, point
        return None


def compute_lesion_fractions(case: TrainingImage) -> list[tuple[LesionTarget, float]]:
    """Divides an image's weight among its lesions, in proportion to their diameters."""
    total_mm = sum(lesion.diameter_mm for lesion in case.lesions)
    return [(lesion, lesion.diameter_mm / total_mm) for lesion in case.lesions]


def _compute_image_weights(cases: list[TrainingImage], recipe: Recipe) -> dict[TrainingImage, float]:
    """Weighs the rarer class of each data set up, by the square root of the imbalance."""
    class_counts = Counter((case.image.dataset, bool(case.image.is_malignant)) for case in cases)
    weights = {}
    for case in cases:
        dataset = case.image.dataset
        counts = np.array([class_counts[dataset, False], class_counts[dataset, True]])
        balance = counts.sum() / np.sqrt(counts).sum() / np.sqrt(counts[int(bool(case.image.is_malignant))])
        has_distortion = any(lesion.label.is_distortion for lesion in case.lesions)
        emphasis = recipe.distortion_weight if has_distortion else 1
        weights[case] = float(recipe.dataset_weights.get(dataset, 1) * balance * emphasis)
    return weights


def _compute_false_positive_weights(
    weights: dict[TrainingImage, float], candidates: Mapping[str, list[Candidate]]
) -> Iterable[tuple[tuple[TrainingImage, Candidate], float]]:
    """Weighs each false positive by its strongest logit, and scales each data set to the weight of its images."""
    dataset_weights: dict[str, float] = defaultdict(float)
    strengths: dict[str, list[tuple[tuple[TrainingImage, Candidate], float]]] = defaultdict(list)
    for case, weight in weights.items():
        dataset_weights[case.image.dataset] += weight
        for candidate in candidates.get(case.image.image_id, []):
            if case.is_normal_at(candidate.centre):
                logit = max(candidate.logit, candidate.distortion, candidate.cancer or -np.inf)
                strengths[case.image.dataset].append(((case, candidate), float(expit(logit))))
    for dataset, pairs in strengths.items():
        scale = dataset_weights[dataset] / sum(strength for _, strength in pairs)
        yield from ((item, strength * scale) for item, strength in pairs)
