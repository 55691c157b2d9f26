"""Applies the thresholds to any model's scores, breast by breast: marks, lesions, categories and density."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import mean

from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import Finding, LesionKind
from cadnode.findings.model_identity import ModelIdentity
from cadnode.findings.readings import ImageReading
from cadnode.reader.assessment.birads import assign_birads, get_breast_category
from cadnode.reader.assessment.lesion_groups import Group, GroupMember, describe_group, group_marks
from cadnode.reader.assessment.marks import apply_thresholds, is_same_lesion
from cadnode.reader.assessment.score_levels import group_by_breast, propagate_scores
from cadnode.reader.model.interface import ImageScores, StudyImage, StudyScores, ViewMatcher
from cadnode.reader.model.validation import validate_study_scores

ScoreFunction = Callable[[Sequence[StudyImage]], StudyScores]  # as Model.score


@dataclass
class _ViewState:
    """One image of a breast, while the decision on it is being made."""

    name: str | None
    assessment: Assessment
    scores: ImageScores
    findings: list[Finding]


def decide_image(
    assessment: Assessment, laterality: str | None, view: str | None, score: ScoreFunction, model: ModelIdentity
) -> Assessment:
    """Scores, marks and grades `assessment` as if its image were the only one of its study."""
    [decided] = _decide([assessment], [_to_study_image(assessment, laterality, view)], score, model)
    return decided


def decide_study(images: list[ImageReading], score: ScoreFunction, model: ModelIdentity) -> list[ImageReading]:
    """Returns `images` in their order, each scored, marked and graded together with the others.

    The result does not depend on that order. A reading by another model keeps its own marks and category, since
    `score` does not fit it.
    """
    assessments = {}
    study = []
    for index, image in sorted(enumerate(images), key=lambda item: _get_sort_key(item[1])):
        if image.assessment and image.assessment.model == model.fingerprint:
            assessments[index] = image.assessment
            study.append(_to_study_image(image.assessment, image.laterality, image.view))

    decided = _decide(list(assessments.values()), study, score, model) if study else []
    density = _get_mean_density(decided, study)
    combined = list(images)
    for index, assessment in zip(assessments, decided, strict=True):
        combined[index] = replace(images[index], assessment=replace(assessment, density_level=density))
    return combined


def _get_sort_key(image: ImageReading) -> tuple[str, ...]:
    """Orders images by their content, so that ties break the same way whatever their order and their UIDs."""
    content = [(finding, finding.outline, sorted(finding.features.items())) for finding in image.findings]
    return image.laterality or "", image.view or "", repr(content), image.sop_instance_uid


def _to_study_image(assessment: Assessment, laterality: str | None, view: str | None) -> StudyImage:
    return StudyImage(
        laterality=laterality,
        view=view,
        acquisition=assessment.acquisition,
        manufacturer=assessment.make,
        searched=assessment.searched,
        findings=assessment.findings,
        score=assessment.image_score,
        embedding=assessment.embedding,
        features=assessment.features,
    )


def _decide(
    assessments: list[Assessment], study: list[StudyImage], score: ScoreFunction, model: ModelIdentity
) -> list[Assessment]:
    scores = score(study)
    validate_study_scores(scores, study, model)
    views = [
        _ViewState(image.view, assessment, image_scores, list(image_scores.findings))
        for image, assessment, image_scores in zip(study, assessments, propagate_scores(scores, study), strict=True)
    ]
    decided: dict[int, Assessment] = {}
    group_numbers = count(1)
    for indices in group_by_breast(study):
        breast = _decide_breast([views[index] for index in indices], scores.view_matcher, model, group_numbers)
        decided.update(zip(indices, breast, strict=True))
    return [decided[index] for index in range(len(study))]


def _decide_breast(
    views: list[_ViewState], matcher: ViewMatcher | None, model: ModelIdentity, group_numbers: Iterator[int]
) -> list[Assessment]:
    for view in views:
        _mark_view(view, model)
    groups = _group_views(views, matcher)
    if distortions := _select_distortions_with_mass(groups, views, model):
        for member in distortions:
            views[member.image_index].findings[member.finding_index] = replace(member.finding, outranks_mass=False)
        for view in views:
            _mark_view(view, model)
        groups = _group_views(views, matcher)
    for group in groups:
        for member, finding in zip(group, describe_group(group, next(group_numbers)), strict=True):
            views[member.image_index].findings[member.finding_index] = finding

    assessments = [_assess_view(view, model) for view in views]
    category = get_breast_category(assessments, any(view.scores.has_benign_finding for view in views), model)
    return [replace(assessment, birads=category) for assessment in assessments]


def _mark_view(view: _ViewState, model: ModelIdentity) -> None:
    view.findings = list(apply_thresholds(view.findings, model, view.assessment.acquisition))


def _assess_view(view: _ViewState, model: ModelIdentity) -> Assessment:
    findings = tuple(assign_birads(finding, model) for finding in view.findings)
    image_score = view.scores.score
    is_positive = image_score is not None and image_score >= model.get_image_threshold(view.assessment.acquisition)
    is_positive = is_positive or any(finding.suspicious for finding in findings)  # even if the chosen point hides it
    return replace(
        view.assessment,
        findings=findings,
        malignancy=max([image_score or 0, *(finding.suspicion or 0 for finding in findings)]),
        has_unlocalized_finding=is_positive and not any(finding.shown for finding in findings),
    )


def _group_views(views: list[_ViewState], matcher: ViewMatcher | None) -> list[Group]:
    members = [
        GroupMember(finding, view.name, image_index, finding_index)
        for image_index, view in enumerate(views)
        for finding_index, finding in enumerate(view.findings)
        if finding.operating_point is not None
    ]
    return group_marks(members, matcher)


def _select_distortions_with_mass(
    groups: list[Group], views: list[_ViewState], model: ModelIdentity
) -> list[GroupMember]:
    """Returns the distortions whose mark moves to the mass at their location, since another image marks a mass."""
    return [
        member
        for group in groups
        if any(member.finding.kind is LesionKind.MASS for member in group)
        for member in group
        if member.finding.outranks_mass and _has_equivalent_mass(member.finding, views[member.image_index], model)
    ]


def _has_equivalent_mass(distortion: Finding, view: _ViewState, model: ModelIdentity) -> bool:
    """Returns whether a mass at the location of `distortion` reaches its category by its own suspicion."""
    category = assign_birads(distortion, model).birads or 0
    for finding in view.findings:
        if finding.kind is LesionKind.MASS and finding.location and is_same_lesion(finding, distortion):
            [mass] = apply_thresholds([finding], model, view.assessment.acquisition)
            if mass.operating_point is not None and (assign_birads(mass, model).birads or 0) >= category:
                return True
    return False


def _get_mean_density(assessments: list[Assessment], study: list[StudyImage]) -> float | None:
    """Returns the mean density level, in which a duplicate of a view counts once."""
    distinct = {
        (image.laterality, image.view, assessment.density_level)
        for image, assessment in zip(study, assessments, strict=True)
    }
    levels = [level for _, _, level in distinct if level]
    return round(mean(levels), 3) if levels else None
