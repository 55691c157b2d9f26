"""Scores, outlines and describes the soft-tissue candidates as masses."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeVar

import numpy as np

from cadnode.findings.lesions import Finding, LesionKind, Margins, Shape
from cadnode.reader.detection_context import DetectionContext, SoftTissueCandidate
from cadnode.reader.detector_protocol import DetectionResult
from cadnode.reader.inference.backend import NetworkCall
from cadnode.reader.masses.contour import Boundary, trace_coarse_outline, trace_outline
from cadnode.reader.masses.verification import VerifiedCandidate, classify_candidates
from cadnode.reader.measurement import build_finding, select_top_candidates
from cadnode.reader.model.architecture import Attribute
from cadnode.reader.model.linear_scorers import Scorers
from cadnode.reader.preprocessing.geometry import compute_bounds
from cadnode.reader.preprocessing.masks import compute_area_mm2

Term = TypeVar("Term", bound=StrEnum)


@dataclass(frozen=True)
class MassDetector:
    """Searches for masses."""

    verifier: NetworkCall
    verifier_crop_px: int
    scorers: Scorers
    boundary: Boundary

    def search(self, context: DetectionContext) -> DetectionResult:
        """Returns the strongest candidates, less those that lie within a stronger one."""
        selected = select_top_candidates(context.candidates, self._score)
        selected += [
            candidate
            for candidate in context.candidates
            if candidate.verified.candidate.is_possible_cancer and candidate not in selected
        ]
        promising = [candidate for candidate in selected if candidate.verified.is_promising]
        recentred = [candidate.verified.recenter() for candidate in promising]
        acquisition = context.mammogram.acquisition
        verified = classify_candidates(self.verifier, self.verifier_crop_px, context.breast, recentred, acquisition)
        verifications = dict(zip(promising, verified, strict=True))

        findings: list[Finding] = []
        boxes: list[np.ndarray] = []
        for candidate in selected:
            verification = verifications.get(candidate)
            refined = verification.candidate if verification else candidate.verified.recenter()
            enclosing = [bool(((box[:2] < refined.centre) & (refined.centre < box[2:])).all()) for box in boxes]
            if any(enclosing):
                index = enclosing.index(True)
                findings[index] = _inherit_cancer_logit(findings[index], candidate)
                continue
            outline = (
                trace_outline(verification, self.boundary) if verification else trace_coarse_outline(candidate.verified)
            )
            boxes.append(compute_bounds(outline))
            findings.append(self._build_finding(context, candidate, outline))
        return DetectionResult(findings, compute_area_mm2(context.breast.mask))

    def _score(self, candidate: SoftTissueCandidate) -> float:
        return self.scorers.mass.score(candidate.features)

    def _build_finding(self, context: DetectionContext, candidate: SoftTissueCandidate, outline: np.ndarray) -> Finding:
        is_described = self.scorers.describes_masses
        return build_finding(
            context,
            LesionKind.MASS,
            self._score(candidate),
            outline,
            candidate.features,
            shape=_predict_shape(candidate.verified) if is_described else None,
            margins=_predict_term(Margins, candidate.verified) if is_described else None,
        )


def _inherit_cancer_logit(finding: Finding, enclosed: SoftTissueCandidate) -> Finding:
    """Returns finding with the higher of both cancer logits, so that suppressing enclosed cannot hide a cancer."""
    if "cancer" not in finding.features:
        return finding
    cancer = max(finding.features["cancer"], round(enclosed.features["cancer"], 3))
    return replace(finding, features=finding.features | {"cancer": cancer})


def _predict_shape(verified: VerifiedCandidate) -> Shape:
    """Returns the shape in the present lexicon, in which oval includes what the training labels call lobular."""
    shape = _predict_term(Shape, verified)
    return Shape.OVAL if shape is Shape.LOBULAR else shape


def _predict_term(lexicon: type[Term], verified: VerifiedCandidate) -> Term:
    logits = verified.candidate.attributes + verified.attributes
    return max(lexicon, key=lambda term: logits[Attribute[term.name]])
