"""Turns a report into a Mammography CAD SR document (PS3.3 A.35.5)."""

import copy
from collections.abc import Iterator

from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import MammographyCADSRStorage, generate_uid

from dicom_sr_templates import codes
from dicom_sr_templates.document import build_document, build_instance_reference
from dicom_sr_templates.encoding import Attributes, build_attributes, build_dataset, build_instance
from dicom_sr_templates.items import (
    ACQUISITION,
    CONTAINS,
    IMAGE_TEXTS,
    INFERRED,
    MODIFIER,
    OBSERVATION,
    PROPERTY,
    SELECTED,
    Item,
    build_code_item,
    build_container,
    build_item,
    build_num_item,
    build_reference,
    build_scoord_item,
    build_text_item,
)
from dicom_sr_templates.model import (
    Algorithm,
    CompositeFeature,
    Composition,
    Finding,
    Image,
    Impression,
    MammographyCadReport,
    Performed,
    RenderingIntent,
    compute_status,
)

Items = Iterator[Item]
_LIBRARY_POSITION = (1, 2)
_SUMMARY_POSITION = (1, 3)
_PATIENT_GROUPS = (0x0010, 0x0012)  # with the patient's de-identification and clinical trial
_OPTIONAL_STUDY = ("StudyDescription", "IssuerOfAccessionNumberSequence", "ProcedureCodeSequence")
# The patient and study attributes that an object must have, if only empty.
TYPE_2_IDENTITY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)


def write_report(
    report: MammographyCadReport,
    source: Dataset,
    *,
    manufacturer: str = "",
    series_number: int = 1,
    series_instance_uid: str | None = None,
    sop_instance_uid: str | None = None,
) -> Dataset:
    """Encode a report as a Mammography CAD SR.

    Args:
        report: The content.
        source: An image's data set, from which the patient and study attributes are copied.
        manufacturer: The value of Manufacturer.
        series_number: The value of Series Number.
        series_instance_uid: The Series Instance UID, or None to generate one.
        sop_instance_uid: The SOP Instance UID, or None to generate one.

    Returns:
        The document in UTF-8, ready for `save_as`.

    Raises:
        AttributeError: `source` has no Study Instance UID.
    """
    instance_attributes = build_attributes(
        StudyInstanceUID=source.StudyInstanceUID,
        SeriesInstanceUID=series_instance_uid or generate_uid(),
        SeriesNumber=series_number,
        SOPInstanceUID=sop_instance_uid or generate_uid(),
        Manufacturer=manufacturer,
    )
    result = build_instance(build_report_attributes(report, source.StudyInstanceUID) + instance_attributes)
    result.update(build_dataset(**dict.fromkeys(TYPE_2_IDENTITY)))
    for element in source:
        if element.tag.group in _PATIENT_GROUPS or element.keyword in TYPE_2_IDENTITY + _OPTIONAL_STUDY:
            result.add(copy.deepcopy(element))
    return result


def build_report_attributes(report: MammographyCadReport, study_uid: str) -> Attributes:
    """Return the document without its patient, study, series and equipment, for a caller that adds its own."""
    return build_document(MammographyCADSRStorage, study_uid, report.images, _TreeBuilder(report).build_root())


def _build_library_entry(image: Image) -> Attributes:
    modifiers = [build_code_item(MODIFIER, codes.VIEW_MODIFIER, modifier) for modifier in image.view_modifiers]
    context = [
        build_code_item(ACQUISITION, codes.IMAGE_LATERALITY, image.laterality),
        build_code_item(ACQUISITION, codes.IMAGE_VIEW, image.view, modifiers),
        *(
            build_text_item(ACQUISITION, name, getattr(image, field), value_type)
            for field, name, value_type in IMAGE_TEXTS
        ),
        build_num_item(ACQUISITION, codes.HORIZONTAL_SPACING, image.horizontal_spacing_mm, codes.MILLIMETRE),
        build_num_item(ACQUISITION, codes.VERTICAL_SPACING, image.vertical_spacing_mm, codes.MILLIMETRE),
    ]
    return build_item(CONTAINS, "IMAGE", None, context, ReferencedSOPSequence=[build_instance_reference(image)])


def _build_algorithm(algorithm: Algorithm) -> Items:
    yield build_text_item(PROPERTY, codes.ALGORITHM_NAME, algorithm.name)
    yield build_text_item(PROPERTY, codes.ALGORITHM_VERSION, algorithm.version)
    yield from (build_text_item(PROPERTY, codes.ALGORITHM_PARAMETERS, parameter) for parameter in algorithm.parameters)


def _build_impression(impression: Impression) -> Items:
    for assessment in impression.assessments:
        side = build_code_item(MODIFIER, codes.LATERALITY, assessment.laterality)
        yield build_code_item(PROPERTY, codes.ASSESSMENT_CATEGORY, assessment.category, [side])
    yield build_text_item(PROPERTY, codes.IMPRESSION_DESCRIPTION, impression.description)
    yield from _build_algorithm(impression.algorithm)
    for calculated in impression.calculated_values:
        side = build_code_item(MODIFIER, codes.LATERALITY, calculated.laterality)
        derivation = build_code_item(MODIFIER, codes.DERIVATION, calculated.derivation)
        yield build_num_item(PROPERTY, calculated.name, calculated.value, calculated.unit, [side, derivation])


def _build_range_unit(min_value: int, max_value: int) -> Code:
    return Code(f"{{{min_value}:{max_value}}}", "UCUM", f"range: {min_value}:{max_value}")


def _build_operating_points(detection: Performed) -> Items:
    if not detection.operating_points:
        return
    max_value = len(detection.operating_points) - 1
    yield build_num_item(PROPERTY, codes.MAXIMUM_OPERATING_POINT, max_value, codes.ARBITRARY_UNIT)
    yield build_num_item(
        PROPERTY,
        codes.RECOMMENDED_OPERATING_POINT,
        detection.recommended_operating_point,
        _build_range_unit(0, max_value),
    )
    table = [
        build_code_item(CONTAINS, codes.X_CONCEPT, codes.FALSE_MARKERS_PER_IMAGE),
        build_code_item(CONTAINS, codes.Y_CONCEPT, codes.LESION_SENSITIVITY),
    ]
    for index, point in enumerate(detection.operating_points):
        properties = [
            build_text_item(PROPERTY, codes.OPERATING_POINT_DESCRIPTION, point.description),
            build_num_item(PROPERTY, codes.FALSE_MARKERS_PER_IMAGE, point.false_markers_per_image, codes.NO_UNITS),
            build_num_item(PROPERTY, codes.LESION_SENSITIVITY, point.lesion_sensitivity_percent, codes.PERCENT),
        ]
        table.append(
            build_num_item(CONTAINS, codes.OPERATING_POINT, index, _build_range_unit(0, max_value), properties)
        )
    yield build_container(PROPERTY, codes.OPERATING_POINT_TABLE, table)


class _TreeBuilder:
    """Builds the content tree, whose items refer to the image library by position."""

    def __init__(self, report: MammographyCadReport) -> None:
        self._report = report
        self._positions = {
            image.sop_instance_uid: (*_LIBRARY_POSITION, index) for index, image in enumerate(report.images, 1)
        }

    def build_root(self) -> Attributes:
        report = self._report
        body: list[Attributes] = []
        if report.impression:
            body += [entry for entry in _build_impression(report.impression) if entry is not None]
        body += map(self._build_individual_impression, report.marks)
        for composition in report.compositions:
            body.append(self._build_composition(composition, (*_SUMMARY_POSITION, len(body) + 1)))
        sections = [
            build_code_item(MODIFIER, codes.LANGUAGE, codes.ENGLISH),
            build_container(CONTAINS, codes.IMAGE_LIBRARY, map(_build_library_entry, report.images)),
            build_code_item(CONTAINS, codes.SUMMARY, report.summary, body),
            self._build_section(codes.DETECTIONS, report.detections),
            self._build_section(codes.ANALYSES, report.analyses),
        ]
        return build_container(None, codes.REPORT, sections, template="4000")

    def _build_individual_impression(self, mark: Finding | CompositeFeature) -> Attributes:
        # A viewer stops at the first item that it need not present, so only a hidden mark has a hidden container.
        is_hidden = mark.rendering_intent is RenderingIntent.NOT_FOR_PRESENTATION
        intent = codes.NOT_FOR_PRESENTATION if is_hidden else codes.PRESENTATION_REQUIRED
        content = self._build_finding(CONTAINS, mark) if isinstance(mark, Finding) else self._build_composite(mark)
        return build_container(
            INFERRED, codes.INDIVIDUAL_IMPRESSION, [build_code_item(MODIFIER, codes.RENDERING_INTENT, intent), content]
        )

    def _build_composition(self, composition: Composition, position: tuple[int, ...]) -> Attributes:
        """A container at `position` with its rendering intent, the breast's geometry, and then the composition."""

        def build_finding(type: Code, intent: Code, *properties: Item) -> Item:
            heading = [
                build_code_item(MODIFIER, codes.RENDERING_INTENT, intent),
                *_build_algorithm(composition.algorithm),
            ]
            return build_code_item(CONTAINS, codes.SINGLE_IMAGE_FINDING, type, [*heading, *properties])

        image = build_reference(SELECTED, self._positions[composition.image_uid])
        outline = build_scoord_item(PROPERTY, codes.BREAST_OUTLINE, composition.breast_outline, image)
        category = build_code_item(PROPERTY, codes.BREAST_COMPOSITION, composition.category)
        content = [
            build_code_item(MODIFIER, codes.RENDERING_INTENT, codes.PRESENTATION_OPTIONAL),
            build_finding(codes.BREAST_GEOMETRY, codes.NOT_FOR_PRESENTATION, outline),
            build_finding(
                codes.BREAST_COMPOSITION,
                codes.PRESENTATION_OPTIONAL,
                category,
                build_reference(INFERRED, (*position, 2)),
            ),
        ]
        return build_container(INFERRED, codes.INDIVIDUAL_IMPRESSION, content)

    def _build_mark_context(self, mark: Finding | CompositeFeature, finding: Finding) -> Items:
        points = _build_range_unit(1, self._report.get_max_operating_point(finding))
        point = build_num_item(PROPERTY, codes.OPERATING_POINT, mark.operating_point, points)
        yield build_code_item(MODIFIER, codes.RENDERING_INTENT, mark.rendering_intent.value, [point])
        yield build_text_item(OBSERVATION, codes.TRACKING_IDENTIFIER, mark.tracking_identifier)
        yield build_text_item(OBSERVATION, codes.TRACKING_UID, mark.tracking_uid, "UIDREF")

    def _build_finding(self, relationship: str, finding: Finding) -> Item:
        image = build_reference(SELECTED, self._positions[finding.image_uid])
        properties = [
            *self._build_mark_context(finding, finding),
            *_build_algorithm(finding.algorithm),
            build_num_item(PROPERTY, codes.CERTAINTY_OF_FINDING, finding.certainty_percent, codes.PERCENT),
            build_scoord_item(PROPERTY, codes.CENTER, [finding.center], image),
            build_scoord_item(PROPERTY, codes.OUTLINE, finding.outline, image) if finding.outline else None,
            build_code_item(PROPERTY, codes.SHAPE, finding.shape),
            *(build_code_item(PROPERTY, codes.MARGINS, margin) for margin in finding.margins),
            build_num_item(PROPERTY, codes.NUMBER_OF_CALCIFICATIONS, finding.calcifications, codes.NO_UNITS),
            build_num_item(PROPERTY, codes.LONG_AXIS, finding.long_axis_mm, codes.MILLIMETRE),
            build_num_item(PROPERTY, codes.AREA, finding.area_mm2, codes.SQUARE_MILLIMETRE),
        ]
        return build_code_item(relationship, codes.SINGLE_IMAGE_FINDING, finding.type, properties)

    def _build_composite(self, feature: CompositeFeature) -> Item:
        properties = [
            *self._build_mark_context(feature, feature.findings[0]),
            build_code_item(PROPERTY, codes.COMPOSITE_TYPE, codes.RELATED_SPATIALLY),
            build_code_item(PROPERTY, codes.SCOPE_OF_FEATURE, codes.ON_MULTIPLE_IMAGES),
            *_build_algorithm(feature.algorithm),
            build_num_item(PROPERTY, codes.CERTAINTY_OF_FEATURE, feature.certainty_percent, codes.PERCENT),
            *(self._build_finding(INFERRED, finding) for finding in feature.findings),
        ]
        return build_code_item(CONTAINS, codes.COMPOSITE_FEATURE, feature.type, properties)

    def _build_section(self, section: codes.SummaryConcepts, performed: tuple[Performed, ...]) -> Item:
        groups = []
        for name, succeeded in ((section.successful, True), (section.failed, False)):
            members = [self._build_performed(section, entry) for entry in performed if entry.succeeded == succeeded]
            if members:
                groups.append(build_container(INFERRED, name, members))
        return build_code_item(CONTAINS, section.summary, compute_status(performed), groups)

    def _build_performed(self, section: codes.SummaryConcepts, performed: Performed) -> Item:
        images = [build_reference(PROPERTY, self._positions[uid]) for uid in performed.image_uids]
        properties = [*_build_algorithm(performed.algorithm), *images, *_build_operating_points(performed)]
        return build_code_item(CONTAINS, section.performed, performed.type, properties)
