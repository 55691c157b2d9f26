"""Sets a bundle's default thresholds to a target rate of marks on a site's own, unlabelled images."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from cadnode.calibration.operating_points import adjust_points, interpolate_default_point, move_lesion_points
from cadnode.corpus.breasts import group_by
from cadnode.errors import CadnodeError
from cadnode.findings.assessment import Assessment
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.model_identity import ModelIdentity
from cadnode.reader.assessment.marks import apply_thresholds
from cadnode.reader.model.bundle import Bundle
from cadnode.reader.reader import Reader

MIN_IMAGE_COUNT = 100
_BISECTION_STEP_COUNT = 14


@dataclass(frozen=True)
class MarkRate:
    """The shown marks per image of one acquisition, before and after calibration."""

    image_count: int
    before: float
    after: float
    position: float  # from -1 at the specific point, through 0 at the default one, to 1 at the sensitive one

    @property
    def is_at_bound(self) -> bool:
        """Whether the target rate lies beyond the specific or the sensitive point."""
        return abs(self.position) == 1


def calibrate_marks(
    reader: Reader, assessments: Iterable[Assessment], marks_per_image: float
) -> tuple[Bundle, dict[Acquisition, MarkRate]]:
    """Moves the default point of every kind, but never past the specific or the sensitive point."""
    if not reader.identity.localizes:
        raise CadnodeError("--marks-per-image needs a model that localizes findings.")
    groups = group_by(assessments, lambda assessment: assessment.acquisition)
    max_group_size = max(map(len, groups), default=0)
    if max_group_size < MIN_IMAGE_COUNT:
        raise CadnodeError(
            f"Calibration needs {MIN_IMAGE_COUNT} readable images, all film or all digital. There are {max_group_size}."
        )
    rates = {
        group[0].acquisition: _search_position(reader.identity, group, marks_per_image)
        for group in groups
        if len(group) >= MIN_IMAGE_COUNT
    }
    adjustments = {
        acquisition: partial(interpolate_default_point, position=rate.position) for acquisition, rate in rates.items()
    }
    return move_lesion_points(reader.bundle, reader.identity, adjustments), rates


def _search_position(model: ModelIdentity, assessments: list[Assessment], target_rate: float) -> MarkRate:
    compute_rate = partial(_compute_mark_rate, model, assessments)
    low = 1.0 if compute_rate(1) <= target_rate else -1.0
    high = 1.0
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        if compute_rate(middle) <= target_rate:
            low = middle
        else:
            high = middle
    return MarkRate(len(assessments), before=compute_rate(0), after=compute_rate(low), position=low)


def _compute_mark_rate(model: ModelIdentity, assessments: list[Assessment], position: float) -> float:
    acquisition = assessments[0].acquisition
    adjustments = {acquisition: partial(interpolate_default_point, position=position)}
    model = replace(
        model,
        operating_points={kind: adjust_points(points, adjustments) for kind, points in model.operating_points.items()},
    )
    marked = [
        finding for assessment in assessments for finding in apply_thresholds(assessment.findings, model, acquisition)
    ]
    return sum(finding.shown for finding in marked) / len(assessments)
