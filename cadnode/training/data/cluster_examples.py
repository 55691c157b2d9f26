"""Collects the cluster classifier's examples: what the reader proposes in real images and in calcification patches."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import cv2
import numpy as np
from pydantic import TypeAdapter

from cadnode.corpus.patches import CalcificationPatch
from cadnode.reader.calcifications.clustering import CalcificationCluster, find_clusters
from cadnode.reader.calcifications.detection import (
    DETAIL_MM,
    NoiseNormalisedImage,
    can_resolve_calcifications,
    exclude_skin,
    find_calcifications,
    resample_detail,
)
from cadnode.reader.inference.backend import NetworkCall
from cadnode.reader.preprocessing.foreground import MARGIN_MM
from cadnode.reader.preprocessing.masks import MASK_MM
from cadnode.training.data.annotations import LesionTarget
from cadnode.training.data.cache import TrainingImage, get_cache_path
from cadnode.training.run_directory import write_atomically

TILE_PX = 256  # holds a rotated and shifted crop
_PADDING_PX = 16  # of a patch, so that the calcification filter reaches its edge
_BOX_MARGIN_MM = 1
_MIN_BACKGROUND_DISTANCE_MM = 10  # from a patch's box and from its clusters
_SUSPICIOUS_BY_CATEGORY = {1: 0.0, 2: 0.0, 3: 0.6}  # of a benign finding; any other category was biopsied


class ExampleGroup(StrEnum):
    """The groups that training samples in fixed fractions."""

    MALIGNANT_PATCH = "malignant_patch"
    BENIGN_PATCH = "benign_patch"
    PATCH_BACKGROUND = "patch_background"
    IMAGE_POSITIVE = "image_positive"
    IMAGE_NEGATIVE = "image_negative"


@dataclass(frozen=True)
class ClusterExample:
    """A tile at DETAIL_MM around one location, with its targets. None stands for unknown."""

    path: Path  # of an array of tiles, which are NaN outside their source image
    index: int
    patient_id: str
    group: ExampleGroup
    weight: float  # within its group
    suspicious: float | None
    malignant: float | None

    def load_tile(self) -> np.ndarray:
        """Reads the tile."""
        return np.array(np.load(self.path, mmap_mode="r")[self.index])


_ExampleRow = tuple[ExampleGroup, float, float | None, float | None]  # ClusterExample's last four fields
_ROWS = TypeAdapter(list[_ExampleRow])
_LocatedRow = tuple[np.ndarray, _ExampleRow]  # with (x, y) in millimetres


def propose_patch_clusters(
    patch: CalcificationPatch, calcification_filter: NetworkCall
) -> tuple[np.ndarray, NoiseNormalisedImage, list[CalcificationCluster]]:
    """Returns patch at DETAIL_MM, its padded and normalized form, and the clusters in that form's coordinates."""
    scale = patch.spacing_mm / DETAIL_MM
    detail = cv2.resize(patch.load_pixels().astype(np.float32), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    padded = np.pad(detail, _PADDING_PX, mode="reflect")
    image = NoiseNormalisedImage(padded)
    everywhere = np.ones([int(length * DETAIL_MM / MASK_MM) + 1 for length in padded.shape], bool)
    return detail, image, find_clusters(find_calcifications(calcification_filter, image, everywhere))


def is_in_patch_box(patch: CalcificationPatch, cluster: CalcificationCluster) -> bool:
    """Returns whether a cluster of propose_patch_clusters lies on the patch's finding."""
    return _get_box_distance(patch, cluster.seed_point - _PADDING_PX * DETAIL_MM) <= _BOX_MARGIN_MM


def collect_examples(
    source: TrainingImage | CalcificationPatch, calcification_filter: NetworkCall, cache_directory: Path
) -> list[ClusterExample]:
    """Returns the examples of an image or a patch. They are computed once, and then read from cache_directory."""
    if isinstance(source, CalcificationPatch):
        key, patient_id = f"{source.file.name} {source.box_mm} {source.patient_id}", source.patient_id
    else:
        key, patient_id = source.image.image_id, source.image.patient_id
    table = get_cache_path(cache_directory, key).with_suffix(".json")
    tiles_path = table.with_suffix(".npy")
    if not table.exists():
        if isinstance(source, CalcificationPatch):
            detail, located = _label_patch(source, calcification_filter)
        else:
            detail, located = _label_image(source, calcification_filter)
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.save(tiles_path, np.array([_cut_tile(detail, point) for point, _ in located], np.float32))
        write_atomically(table, _ROWS.dump_json([row for _, row in located]))
    rows = _ROWS.validate_json(table.read_bytes())
    return [ClusterExample(tiles_path, index, patient_id, *row) for index, row in enumerate(rows)]


def _label_patch(patch: CalcificationPatch, calcification_filter: NetworkCall) -> tuple[np.ndarray, list[_LocatedRow]]:
    detail, _, clusters = propose_patch_clusters(patch, calcification_filter)
    points = [cluster.seed_point - _PADDING_PX * DETAIL_MM for cluster in clusters]
    group = ExampleGroup.MALIGNANT_PATCH if patch.malignant else ExampleGroup.BENIGN_PATCH
    suspicious = 1.0 if patch.malignant else _SUSPICIOUS_BY_CATEGORY.get(patch.birads or 0, 1.0)
    # The densest cluster of a large region is the most certain to be the finding.
    inside = [
        (point, float(np.exp(2 * cluster.features["density"])))
        for point, cluster in zip(points, clusters, strict=True)
        if is_in_patch_box(patch, cluster)
    ]
    total = sum(weight for _, weight in inside)
    located: list[_LocatedRow] = [
        (point, (group, weight / total, suspicious, float(patch.malignant))) for point, weight in inside
    ]
    if not inside and not patch.malignant:  # a coarse calcification or a vessel
        located.append((patch.box_mm.reshape(2, 2).mean(axis=0), (group, 0.5, None if suspicious else 0, 0)))

    size_mm = np.array(detail.shape[::-1]) * DETAIL_MM
    for point in size_mm * np.array([(0.15, 0.15), (0.15, 0.85), (0.85, 0.15), (0.85, 0.85)]):
        distances = [
            _get_box_distance(patch, point),
            *(float(np.linalg.norm(point - seed_point)) for seed_point in points),
        ]
        if min(distances) > _MIN_BACKGROUND_DISTANCE_MM:
            located.append((point, (ExampleGroup.PATCH_BACKGROUND, 1, 0, 0)))
    return detail, located


def _label_image(case: TrainingImage, calcification_filter: NetworkCall) -> tuple[np.ndarray, list[_LocatedRow]]:
    mammogram = case.image.load_mammogram()
    if not (case.has_negatives and can_resolve_calcifications(mammogram)):
        return np.empty((0, 0)), []
    breast = case.load_breast()
    detail = resample_detail(mammogram, breast)
    searched = exclude_skin(breast.depth_mm > MARGIN_MM)
    clusters = find_clusters(find_calcifications(calcification_filter, NoiseNormalisedImage(detail), searched))
    located: list[_LocatedRow] = []
    labelled: set[LesionTarget] = set()
    for cluster in clusters:  # densest first
        hits = [lesion for lesion in case.lesions if lesion.compute_normalized_distance(cluster.seed_point) < 1.2]
        is_cluster_label = any(not lesion.label.is_soft_tissue for lesion in hits)
        is_cancer = bool(case.image.is_malignant) and any(lesion.may_be_cancer for lesion in hits)
        weight = float(np.exp(cluster.features["density"]))
        if is_cluster_label or (is_cancer and case.image.has_calcifications and cluster.features["density"] > 1.5):
            if labelled.isdisjoint(hits):
                located.append((cluster.seed_point, (ExampleGroup.IMAGE_POSITIVE, 1, 1, float(is_cancer))))
            labelled.update(hits)
        elif not case.image.is_malignant:
            suspicious = None if hits and case.image.has_calcifications else 0
            located.append((cluster.seed_point, (ExampleGroup.IMAGE_NEGATIVE, weight, suspicious, 0)))
    if not case.image.is_malignant and not case.lesions:
        point = case.sample_point(np.random.default_rng(0), margin_mm=15)
        located.append((point, (ExampleGroup.IMAGE_NEGATIVE, 1, 0, 0)))
    return detail, located


def _get_box_distance(patch: CalcificationPatch, point: np.ndarray) -> float:
    low, high = patch.box_mm.reshape(2, 2)
    return float(np.linalg.norm(point - point.clip(low, high)))


def _cut_tile(detail: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Returns the tile around point, scaled so that typical tissue is 1."""
    left, top = (point / DETAIL_MM - TILE_PX / 2).round()
    shift = np.array([[1, 0, -left], [0, 1, -top]])
    tile = cv2.warpAffine(detail, shift, (TILE_PX, TILE_PX), flags=cv2.INTER_NEAREST, borderValue=np.nan)
    return tile / (np.nanpercentile(tile[::4, ::4], 60) + 1e-2 * np.nanmax(tile) + 1e-6)
