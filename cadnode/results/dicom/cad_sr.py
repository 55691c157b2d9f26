"""A reading as a Mammography CAD SR."""

from collections.abc import Iterator, Sequence

from pydicom import Dataset

import dicom_sr_templates as sr
from cadnode.findings import model_identity
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.readings import ImageReading
from cadnode.intake.views import CODE_BY_VIEW
from cadnode.results.dicom.common import CAD_SR_SERIES, Series, build_report, get_instance_uids
from cadnode.results.dicom.patient_study import get_valid_date, get_valid_time
from cadnode.results.lesion_codes import KINDS
from cadnode.results.marks import Mark
from cadnode.results.report_text import format_impression
from cadnode.results.revision import Revision
from cadnode.results.scores import build_coded_scores
from dicom_sr_templates import codes
from dicom_sr_templates.writing import build_report_attributes

SIDES = {"R": codes.RIGHT_BREAST, "L": codes.LEFT_BREAST}
_GRADER = "cadnode BI-RADS estimate"
_DENSITY = "cadnode density estimate"
_PAIRING = "cadnode view pairing"


def build_cad_sr(revision: Revision) -> Dataset:
    """Return the study's Mammography CAD SR (TID 4000)."""
    marks = _select_reported_marks(revision)
    report = sr.MammographyCadReport(
        images=tuple(_build_library_entry(revision, image) for image in revision.images),
        detections=tuple(_build_detections(revision, marks)),
        analyses=tuple(_build_analyses(revision)),
        marks=tuple(_build_lesions(revision, marks)),
        impression=_build_impression(revision),
        compositions=tuple(_build_compositions(revision)),
        has_unlocalized_finding=revision.reading.has_unlocalized_finding and not marks,
    )
    content = build_report_attributes(report, revision.reading.study_instance_uid)
    return build_report(Series(revision, CAD_SR_SERIES), content, "Mammography CAD report")


def _select_reported_marks(revision: Revision) -> list[Mark]:
    """Any lesion makes a report "with findings", so weaker marks come only beside a suspicious one.

    An earlier model's weaker marks are left out, since the report's table of operating points is not theirs.
    """
    has_hidden_mark = any(mark.image.has_unlocalized_finding and mark.finding.suspicious for mark in revision.marks)
    if not (revision.shown or has_hidden_mark):
        return []
    return [mark for mark in revision.marks if mark.finding.shown or not mark.image.earlier_model]


def _build_impression(revision: Revision) -> sr.Impression:
    assessments = []
    for side in ("R", "L", None):
        category = revision.reading.get_birads(side)
        if category:
            assessments.append(sr.Assessment(codes.BIRADS[category], SIDES.get(side or "")))
    scores = tuple(
        sr.CalculatedValue(
            score.name, score.value, score.unit, codes.TWO_DIMENSIONAL_METHOD, SIDES.get(score.side or "")
        )
        for score in build_coded_scores(revision.reading)
    )
    return sr.Impression(_describe_grader(revision), tuple(assessments), format_impression(revision), scores)


def _describe_grader(revision: Revision) -> sr.Algorithm:
    """Return the algorithm of the overall impression, with the image-level thresholds if the model has any."""
    model = revision.reading.model
    parameters = [f"Model SHA-256 {model.checksum}"] if model.image_operating_points else []
    for acquisition in model.image_operating_points:
        threshold = model.get_image_threshold(acquisition)
        parameters.append(f"Image score threshold for {acquisition} images: {model.shown_point} {threshold:.3f}")
    return sr.Algorithm(_GRADER, revision.version, tuple(parameters))


def _build_compositions(revision: Revision) -> Iterator[sr.Composition]:
    for image in revision.reading.read:
        if image.assessment and image.assessment.density:
            yield sr.Composition(
                category=codes.COMPOSITIONS[image.assessment.density],
                algorithm=sr.Algorithm(_DENSITY, revision.version),
                image_uid=image.sop_instance_uid,
                breast_outline=image.assessment.breast_outline,
            )


def _describe_detector(revision: Revision, kind: LesionKind, acquisition: Acquisition | None) -> sr.Algorithm:
    model = revision.reading.model
    parameters = [f"Model SHA-256 {model.checksum}"]
    if acquisition:
        thresholds = (f"{point.name} {point.threshold:.3f}" for point in model.operating_points[kind][acquisition])
        parameters.append(
            f"Suspicion thresholds for {acquisition} images: {', '.join(thresholds)}; shown from {model.shown_point}"
        )
    if kind in model.methods:
        parameters.append(f"Method {model.methods[kind].name}")
        if acquisition and all(point.sensitivity is None for point in model.operating_points[kind][acquisition]):
            parameters.append(f"True sensitivity on {acquisition} images is unmeasured")
    return sr.Algorithm(KINDS[kind].detector, revision.version, tuple(parameters))


def _describe_image_detector(revision: Revision, kind: LesionKind, image: ImageReading) -> sr.Algorithm:
    if image.earlier_model:
        return sr.Algorithm(KINDS[kind].detector, revision.get_version(image))
    return _describe_detector(revision, kind, image.assessment.acquisition if image.assessment else None)


def _build_detections(revision: Revision, marks: list[Mark]) -> Iterator[sr.Performed]:
    reading = revision.reading
    for kind in LesionKind:
        yield from _build_successful_detections(revision, kind, marks)
        failed = [image for image in reading.read if kind in reading.get_failed_searches(image)]
        failed += reading.unread
        if failed and kind in reading.model.operating_points:
            algorithm = _describe_detector(revision, kind, None)
            yield sr.Performed(
                type=KINDS[kind].cad_code, algorithm=algorithm, image_uids=_list_uids(failed), succeeded=False
            )


def _build_successful_detections(revision: Revision, kind: LesionKind, marks: list[Mark]) -> Iterator[sr.Performed]:
    """Yield a detection for each set of thresholds.

    An image with hidden tissue counts as failed. It is also listed here if it has a mark, which requires a detection.
    """
    reading = revision.reading
    marked = {mark.image.sop_instance_uid for mark in marks if mark.finding.kind is kind}
    searched: dict[sr.Algorithm, list[ImageReading]] = {}
    for image in reading.read:
        has_run = image.assessment and image.assessment.localizes and kind in image.assessment.searched
        if image.sop_instance_uid in marked or (has_run and kind not in reading.get_failed_searches(image)):
            searched.setdefault(_describe_image_detector(revision, kind, image), []).append(image)
    for algorithm, images in searched.items():
        table = _build_operating_points(revision, kind, images[0]) if marks else ()
        yield sr.Performed(
            type=KINDS[kind].cad_code,
            algorithm=algorithm,
            image_uids=_list_uids(images),
            operating_points=table,
            recommended_operating_point=0 if table else None,
        )


def _build_operating_points(revision: Revision, kind: LesionKind, image: ImageReading) -> tuple[sr.OperatingPoint, ...]:
    """Return the table for an image's marks, which has two rows or more, or none."""
    if image.earlier_model or not image.assessment:
        return ()
    acquisition = image.assessment.acquisition
    points = revision.reading.model.get_offered_points(kind, acquisition)
    return tuple(_build_operating_point(point, acquisition) for point in points) if len(points) > 1 else ()


def _list_uids(images: Sequence[ImageReading]) -> tuple[str, ...]:
    return tuple(image.sop_instance_uid for image in images)


def _build_analyses(revision: Revision) -> Iterator[sr.Performed]:
    reading = revision.reading
    not_assessed = reading.partly_searched + reading.unread
    # A positive score counts as a success despite a gap, since "No algorithms succeeded" means "without findings".
    assessed = [image for image in reading.read if image not in not_assessed or image.has_unlocalized_finding]
    success_code = codes.OVERALL_IMPRESSION_ANALYSIS
    if not (reading.is_complete or not_assessed):  # no image of the library failed, so the exam-level analysis fails
        success_code = codes.INDIVIDUAL_IMPRESSION_ANALYSIS
        not_assessed = revision.images
    with_density = [image for image in reading.read if image.assessment and image.assessment.density]
    with_pairs = [image for image in reading.read if any(finding.pair for finding in image.findings)]
    for code, name, images, succeeded in (
        (success_code, _GRADER, assessed, True),
        (codes.OVERALL_IMPRESSION_ANALYSIS, _GRADER, not_assessed, False),
        (codes.COMPOSITION_ANALYSIS, _DENSITY, with_density, True),
        (codes.COLLOCATION_ANALYSIS, _PAIRING, with_pairs, True),
    ):
        if images:
            algorithm = sr.Algorithm(name, revision.version)
            yield sr.Performed(type=code, algorithm=algorithm, image_uids=_list_uids(images), succeeded=succeeded)


def _build_operating_point(point: model_identity.OperatingPoint, acquisition: Acquisition) -> sr.OperatingPoint:
    measured = "not measured" if point.false_marks_per_image is None else "validation figures"
    return sr.OperatingPoint(
        f"{point.name} for {acquisition} images; {measured}",
        None if point.false_marks_per_image is None else round(point.false_marks_per_image, 2),
        None if point.sensitivity is None else round(100 * point.sensitivity),
    )


def _build_lesions(revision: Revision, marks: list[Mark]) -> Iterator[sr.Finding | sr.CompositeFeature]:
    for uid in dict.fromkeys(mark.lesion_uid for mark in marks):
        views = [mark for mark in marks if mark.lesion_uid == uid]
        if len(views) == 1:
            yield _build_finding(revision, views[0])
        else:
            top_mark = max(views, key=lambda mark: mark.finding.score)
            yield sr.CompositeFeature(
                type=KINDS[top_mark.finding.kind].composite_code,
                algorithm=sr.Algorithm(_PAIRING, revision.version),
                rendering_intent=_build_finding(revision, views[0]).rendering_intent,  # shown marks are listed first
                operating_point=views[0].finding.operating_point or None,
                tracking_identifier=f"{top_mark.title} ({top_mark.image.laterality})",
                tracking_uid=uid,
                certainty_percent=round(100 * top_mark.finding.score, 1),
                findings=tuple(_build_finding(revision, mark) for mark in views),
            )


def _build_finding(revision: Revision, mark: Mark) -> sr.Finding:
    finding = mark.finding
    is_sized = KINDS[finding.kind].is_sized
    return sr.Finding(
        type=KINDS[finding.kind].cad_code,
        algorithm=_describe_image_detector(revision, finding.kind, mark.image),
        rendering_intent=sr.RenderingIntent.REQUIRED if finding.shown else sr.RenderingIntent.OPTIONAL,
        operating_point=finding.operating_point or None,
        tracking_identifier=mark.name,
        tracking_uid=mark.tracking_uid,
        certainty_percent=round(100 * finding.score, 1),
        image_uid=mark.image.sop_instance_uid,
        center=finding.centre,
        outline=finding.outline,
        long_axis_mm=finding.long_axis_mm if is_sized else None,
        area_mm2=finding.area_mm2 if is_sized else None,
        shape=codes.SHAPES.get(finding.shape or ""),
        margins=(codes.MARGIN_TYPES[finding.margins],) if finding.margins else (),
        calcifications=finding.calcifications,
    )


def _build_library_entry(revision: Revision, image: ImageReading) -> sr.Image:
    header = revision.get_header(image)
    row, column = header.patient_orientation or (None, None)
    row_spacing_mm, column_spacing_mm = header.detector_spacing_mm or (None, None)
    return sr.Image(
        sop_class_uid=header.sop_class_uid,
        sop_instance_uid=image.sop_instance_uid,
        series_instance_uid=get_instance_uids(header).series_instance_uid,
        laterality=SIDES.get(image.laterality or ""),
        view=CODE_BY_VIEW["CC"] if header.view == "XCC" else header.view_code,  # CID 4014 has retired XCC
        view_modifiers=header.view_modifiers if header.view_code else (),
        orientation_row=row,
        orientation_column=column,
        study_date=get_valid_date(header, "StudyDate"),
        study_time=get_valid_time(header, "StudyTime"),
        content_date=get_valid_date(header, "ContentDate"),
        content_time=get_valid_time(header, "ContentTime"),
        horizontal_spacing_mm=column_spacing_mm,
        vertical_spacing_mm=row_spacing_mm,
        size=header.shape[::-1],
    )
