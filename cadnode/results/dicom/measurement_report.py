"""A reading as a TID 1500 measurement report, which general viewers draw.

highdicom refuses a report without measurements, which a normal or unread study needs, and takes ten times as long.
"""

from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage, generate_uid

from cadnode.findings.lesions import Finding
from cadnode.intake.header import Header
from cadnode.results.dicom.common import MEASUREMENT_REPORT_SERIES, Series, build_report, get_instance_uids
from cadnode.results.lesion_codes import KINDS
from cadnode.results.marks import Mark
from cadnode.results.report_text import build_image_statements, format_overview, format_scope, format_study_status
from cadnode.results.revision import RESEARCH_NOTICE, Revision
from cadnode.results.scores import (
    LESION_SCORE,
    SCORES,
    TRIAGE_BAND,
    TRIAGE_BANDS,
    ZERO_TO_ONE,
    CodedScore,
    build_coded_scores,
)
from cadnode.version import PRODUCT
from dicom_sr_templates import codes as cad_codes
from dicom_sr_templates.document import build_document, build_instance_reference
from dicom_sr_templates.encoding import Attributes
from dicom_sr_templates.items import (
    CONTAINS,
    MODIFIER,
    OBSERVATION,
    SELECTED,
    Item,
    build_code_item,
    build_container,
    build_item,
    build_num_item,
    build_scoord_item,
    build_text_item,
)

_QUALITATIVE_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_SOURCE = Code("260753009", "SCT", "Source")
_SIDES = {"R": codes.SCT.Right, "L": codes.SCT.Left}
_DEPTHS = {"anterior": codes.cid6024.Anterior, "middle": codes.cid6024.Middle, "posterior": codes.cid6024.Posterior}
_QUADRANTS = {
    "upper outer quadrant": codes.cid6020.UpperOuterQuadrantOfBreast,
    "upper inner quadrant": codes.cid6020.UpperInnerQuadrantOfBreast,
    "lower outer quadrant": codes.cid6020.LowerOuterQuadrantOfBreast,
    "lower inner quadrant": codes.cid6020.LowerInnerQuadrantOfBreast,
}


def build_measurement_report(revision: Revision) -> Dataset:
    """Return a Comprehensive SR with a group for each shown mark, the scores, and each view's status in words."""
    headers = [revision.get_header(image) for image in revision.images]
    library = build_container(
        CONTAINS, codes.DCM.ImageLibraryGroup, [_build_image_item(CONTAINS, header) for header in headers]
    )
    groups = [_build_measurement_group(revision, mark) for mark in revision.shown]
    # An extension of the template, since PixelMed refuses a measurement group without a region.
    scores = [_build_score_item(score) for score in build_coded_scores(revision.reading)]
    sections = [
        build_code_item(MODIFIER, cad_codes.LANGUAGE, cad_codes.ENGLISH),
        build_code_item(OBSERVATION, codes.DCM.ObserverType, codes.DCM.Device),
        build_text_item(OBSERVATION, codes.DCM.DeviceObserverUID, generate_uid(entropy_srcs=[PRODUCT]), "UIDREF"),
        build_text_item(OBSERVATION, codes.DCM.DeviceObserverName, PRODUCT),
        build_code_item(MODIFIER, codes.DCM.ProcedureReported, codes.SCT.ImagingProcedure),
        build_container(CONTAINS, cad_codes.IMAGE_LIBRARY, [library]),
        build_container(CONTAINS, codes.DCM.ImagingMeasurements, groups) if groups else None,
        build_container(CONTAINS, SCORES, scores) if scores else None,
        build_container(CONTAINS, _QUALITATIVE_EVALUATIONS, _build_statements(revision)),
    ]
    root = build_container(None, codes.DCM.ImagingMeasurementReport, sections, template="1500")
    evidence = [get_instance_uids(header) for header in headers]
    content = build_document(ComprehensiveSRStorage, revision.reading.study_instance_uid, evidence, root)
    report = build_report(Series(revision, MEASUREMENT_REPORT_SERIES), content, "CAD measurements")
    report.PreliminaryFlag = "PRELIMINARY"
    return report


def _build_image_item(relationship: str, header: Header) -> Attributes:
    return build_item(relationship, "IMAGE", _SOURCE, ReferencedSOPSequence=[build_instance_reference(header)])


def _build_statements(revision: Revision) -> list[Item]:
    reading = revision.reading
    composition = build_code_item(
        CONTAINS, cad_codes.BREAST_COMPOSITION, cad_codes.COMPOSITIONS.get(reading.density or "")
    )
    views = [statement.text for statement in build_image_statements(reading)]
    comments = [
        format_study_status(reading),
        *views,
        format_overview(reading),
        f"{format_scope(reading)} {RESEARCH_NOTICE}",
    ]
    triage = reading.exam_triage
    band = build_code_item(CONTAINS, TRIAGE_BAND, TRIAGE_BANDS[triage.band] if triage else None)
    return [composition, band, *(build_text_item(CONTAINS, codes.DCM.Comment, comment) for comment in comments)]


def _build_measurement_group(revision: Revision, mark: Mark) -> Attributes:
    """Return a mark as a planar region with its measurements and evaluations (TID 1410)."""
    finding = mark.finding
    kind = KINDS[finding.kind]
    content = [
        build_text_item(OBSERVATION, cad_codes.TRACKING_IDENTIFIER, mark.name),
        build_text_item(OBSERVATION, cad_codes.TRACKING_UID, mark.tracking_uid, "UIDREF"),
        build_code_item(CONTAINS, codes.DCM.Finding, kind.general_code),
        _build_finding_site(mark.image.laterality),
        build_text_item(MODIFIER, cad_codes.ALGORITHM_NAME, kind.detector),
        build_text_item(MODIFIER, cad_codes.ALGORITHM_VERSION, revision.get_version(mark.image)),
        *_build_measurements(finding),
        *_build_evaluations(finding),
        build_scoord_item(
            CONTAINS,
            codes.DCM.ImageRegion,
            finding.outline,
            _build_image_item(SELECTED, revision.get_header(mark.image)),
        ),
    ]
    return build_container(CONTAINS, codes.DCM.MeasurementGroup, content, template="1410")


def _build_finding_site(side: str | None) -> Item:
    laterality = build_code_item(MODIFIER, cad_codes.LATERALITY, _SIDES.get(side or ""))
    return build_code_item(MODIFIER, codes.SCT.FindingSite, codes.SCT.Breast, [laterality])


def _build_score_item(score: CodedScore) -> Item:
    return build_num_item(CONTAINS, score.name, score.value, score.unit, [_build_finding_site(score.side)])


def _build_measurements(finding: Finding) -> list[Item]:
    nipple_distance_mm = finding.location.nipple_distance_mm if finding.location else None
    values = [
        (cad_codes.LONG_AXIS, finding.long_axis_mm, cad_codes.MILLIMETRE),
        (cad_codes.AREA, finding.area_mm2, cad_codes.SQUARE_MILLIMETRE),
        (cad_codes.CERTAINTY_OF_FINDING, round(100 * finding.score, 1), cad_codes.PERCENT),
        (LESION_SCORE, finding.suspicion, ZERO_TO_ONE),
        (cad_codes.NUMBER_OF_CALCIFICATIONS, finding.calcifications, cad_codes.NO_UNITS),
        (codes.DCM.DistanceFromNipple, nipple_distance_mm, cad_codes.MILLIMETRE),
    ]
    return [build_num_item(CONTAINS, name, value, unit) for name, value, unit in values]


def _build_evaluations(finding: Finding) -> list[Item]:
    location = finding.location
    values = [
        (cad_codes.ASSESSMENT_CATEGORY, cad_codes.BIRADS[finding.birads] if finding.birads else None),
        (cad_codes.SHAPE, cad_codes.SHAPES.get(finding.shape or "")),
        (cad_codes.MARGINS, cad_codes.MARGIN_TYPES.get(finding.margins or "")),
        (codes.DCM.Depth, _DEPTHS[location.depth] if location else None),
        (codes.DCM.QuadrantLocation, _QUADRANTS.get(location.region or "") if location else None),
    ]
    return [build_code_item(CONTAINS, name, value) for name, value in values]
