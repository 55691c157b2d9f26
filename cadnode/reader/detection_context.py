"""Computes the inputs that several detectors share."""

from dataclasses import dataclass

import numpy as np

from cadnode.findings.mammogram import Mammogram
from cadnode.reader.anatomy.segmentation import Anatomy, find_anatomy
from cadnode.reader.inference.backend import Backend
from cadnode.reader.masses.candidates import propose_candidates
from cadnode.reader.masses.features import compute_soft_tissue_features
from cadnode.reader.masses.verification import VerifiedCandidate, classify_candidates
from cadnode.reader.preprocessing.breast import PreprocessedImage, find_breast
from cadnode.reader.preprocessing.parameters import Preprocessing


@dataclass(frozen=True, eq=False)
class SoftTissueCandidate:
    """A region that may be a mass or a distortion, with the features that both are scored by."""

    verified: VerifiedCandidate
    features: dict[str, float]

    @property
    def centre(self) -> np.ndarray:
        """Its centre in the frame."""
        return self.verified.candidate.centre


@dataclass(frozen=True, eq=False)
class DetectionContext:
    """A mammogram, its breast in the reader's frame, and its soft-tissue candidates."""

    mammogram: Mammogram
    breast: PreprocessedImage
    anatomy: Anatomy | None  # None with a bundle that has no tissue segmenter
    candidates: list[SoftTissueCandidate]


def build_detection_context(
    mammogram: Mammogram,
    backend: Backend,
    preprocessing: Preprocessing,
    detector_spacing_mm: float,
    verifier_crop_px: int,
) -> DetectionContext:
    """Finds the breast, its anatomy and its candidates. Raises UnsupportedImageError if the image shows no breast."""
    breast = find_breast(mammogram, preprocessing, backend.resize)
    anatomy = find_anatomy(backend.tissue_segmenter, breast) if backend.tissue_segmenter else None
    proposed = propose_candidates(backend.detector, breast, detector_spacing_mm)
    verified = classify_candidates(backend.verifier, verifier_crop_px, breast, proposed, mammogram.acquisition)
    features = compute_soft_tissue_features(verified, anatomy.skin_thickening_mm if anatomy else 0)
    candidates = list(map(SoftTissueCandidate, verified, features))
    return DetectionContext(mammogram, breast, anatomy, candidates)
