"""Measures the cascade of SVMs on every patient, by refitting it without them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rich.progress import Progress
from scipy.special import expit

from cadnode.corpus.dataset import CorpusImage
from cadnode.errors import CadnodeError, UnreadableImageError
from cadnode.evaluation.options import Holdout
from cadnode.evaluation.predictions import Prediction
from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import Finding, LesionKind
from cadnode.options import DistortionMethod
from cadnode.reader.anatomy.segmentation import find_anatomy
from cadnode.reader.distortion.parenchyma import sample_search_points
from cadnode.reader.distortion.svm_cascade import SvmCascade
from cadnode.reader.preprocessing.breast import find_breast
from cadnode.reader.preprocessing.geometry import Affine, build_ellipse
from cadnode.reader.two_stage.model import TwoStageModel
from cadnode.training.data.annotations import AnnotatedImage, map_lesions
from cadnode.training.distortion.svm_cascade import (
    CascadeExamples,
    CascadeFitter,
    can_fit_cascade,
    extract_examples,
    fit_projection,
)


@dataclass(frozen=True, eq=False)
class _ImageFeatures:
    examples: CascadeExamples
    points: np.ndarray
    to_stored: Affine


def cross_validate(
    model: TwoStageModel, images: list[CorpusImage], method: DistortionMethod, holdout: Holdout, progress: Progress
) -> Iterator[Prediction]:
    """Yields each image's distortions, as found by a cascade that never saw its patient.

    As published, every cluster is a mark. The projection to 128 numbers is fitted once, on normal tissue.
    """
    backend = model.backend
    if method.uses_networks or not (backend.tissue_segmenter and backend.feature_extractor):
        raise CadnodeError("Only a bundle's cascade can be cross-validated. Add --distortion cascade.")
    groups: dict[str | int, list[_ImageFeatures]] = {}
    for image in progress.track(images, description="Describing regions"):
        try:
            breast = find_breast(image.load_mammogram(), model.bundle.description.preprocessing)
        except UnreadableImageError:
            yield Prediction(image, None)
            continue
        anatomy = find_anatomy(backend.tissue_segmenter, breast)
        case = AnnotatedImage(image, map_lesions(image, breast.to_stored))
        examples = extract_examples(case, breast, anatomy, backend.feature_extractor)
        points = sample_search_points(method, breast, anatomy)
        group = image.fold if holdout is Holdout.FOLD else image.patient_id
        groups.setdefault(group, []).append(_ImageFeatures(examples, points, breast.to_stored))

    with_distortion = [group for group in groups.values() if can_fit_cascade([member.examples for member in group], 1)]
    all_examples = [member.examples for group in groups.values() for member in group]
    if len(with_distortion) < 2 or not can_fit_cascade(all_examples):
        raise CadnodeError(f"Cross-validation needs distortions in more than one {holdout}, on fully labelled images.")
    fitter = CascadeFitter(all_examples, fit_projection(all_examples, seed=0), seed=0)
    for members in progress.track(groups.values(), description="Refitting"):
        cascade = fitter.fit(excluded_patients={member.examples.image.patient_id for member in members})
        yield from (_predict_distortions(cascade, member) for member in members)


def _predict_distortions(cascade: SvmCascade, image_features: _ImageFeatures) -> Prediction:
    image = image_features.examples.image
    findings = tuple(
        Finding(
            kind=LesionKind.DISTORTION,
            score=round(float(expit(cluster.confidence)), 6),
            operating_point=0,
            outline=tuple(
                map(tuple, image_features.to_stored(build_ellipse(cluster.centre, cluster.size_mm)).tolist())
            ),
            long_axis_mm=float(cluster.size_mm.max()),
            area_mm2=float(np.pi / 4 * cluster.size_mm.prod()),
        )
        for cluster in cascade.search(image_features.examples.features, image_features.points, image.acquisition)
    )
    assessment = Assessment(
        findings, birads=0, malignancy=0, acquisition=image.acquisition, searched=(LesionKind.DISTORTION,)
    )
    return Prediction(image, assessment, 1 / image_features.to_stored.scale)
