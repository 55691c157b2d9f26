"""Reads a Mammography CAD SR document back into a report."""

from collections.abc import Iterator
from typing import Any

from pydicom import Dataset
from pydicom.uid import MammographyCADSRStorage

from dicom_sr_templates import codes
from dicom_sr_templates.items import IMAGE_TEXTS, ContentItem, decode_code
from dicom_sr_templates.model import (
    Algorithm,
    Assessment,
    CalculatedValue,
    CompositeFeature,
    Composition,
    Finding,
    Image,
    Impression,
    InvalidReport,
    MammographyCadReport,
    OperatingPoint,
    Performed,
    Point,
    RenderingIntent,
)

_MAX_OPERATING_POINT = 1000
_MILLIMETRES = {"um": 0.001, "mm": 1, "cm": 10}
_SQUARE_MILLIMETRES = {f"{unit}2": factor**2 for unit, factor in _MILLIMETRES.items()}


def read_report(document: Dataset) -> MammographyCadReport:
    """Parse a Mammography CAD SR.

    Args:
        document: The SR data set.

    Returns:
        Its content. Items for which MammographyCadReport has no field are ignored.

    Raises:
        InvalidReport: `document` has another SOP class, is malformed, or violates a template.
    """
    if document.get("SOPClassUID") != MammographyCADSRStorage:
        raise InvalidReport("the object is not a Mammography CAD SR")
    try:
        return _ReportParser(document).parse()
    except InvalidReport:
        raise
    except Exception as error:  # pydicom parses on access, and may raise any exception type
        raise InvalidReport(f"a content item is malformed: {error}") from error


def _read_algorithm(item: ContentItem) -> Algorithm:
    parameters = tuple(child.text for child in item.find_children(codes.ALGORITHM_PARAMETERS))
    return Algorithm(
        item.require_child(codes.ALGORITHM_NAME).text, item.require_child(codes.ALGORITHM_VERSION).text, parameters
    )


def _to_int(value: float | None) -> int | None:
    return None if value is None else int(value)


def _remove_closing_point(outline: tuple[Point, ...]) -> tuple[Point, ...]:
    return outline[:-1] if outline[:1] == outline[-1:] else outline


def _read_mark_fields(item: ContentItem) -> dict[str, Any]:
    intent = item.require_child(codes.RENDERING_INTENT)
    return {
        "type": item.code,
        "algorithm": _read_algorithm(item),
        "rendering_intent": RenderingIntent(intent.code),
        "operating_point": _to_int(intent.get_number(codes.OPERATING_POINT)),
        "tracking_identifier": item.get_text(codes.TRACKING_IDENTIFIER),
        "tracking_uid": item.get_text(codes.TRACKING_UID),
    }


def _read_impression(summary: ContentItem) -> Impression | None:
    categories = summary.find_children(codes.ASSESSMENT_CATEGORY)
    assessments = tuple(Assessment(category.code, category.get_code(codes.LATERALITY)) for category in categories)
    description = summary.get_text(codes.IMPRESSION_DESCRIPTION)
    if not (assessments or description):
        return None
    return Impression(_read_algorithm(summary), assessments, description, tuple(_read_calculated_values(summary)))


def _read_calculated_values(summary: ContentItem) -> Iterator[CalculatedValue]:
    """Their concept names are extensible, so they are identified by their Derivation modifier."""
    for item in summary.children:
        derivation = item.get_code(codes.DERIVATION)
        if item.name and derivation:
            for measured in item.source.get("MeasuredValueSequence") or ():
                unit = decode_code(measured.MeasurementUnitsCodeSequence[0])
                value = float(measured.NumericValue)
                yield CalculatedValue(item.name, value, unit, derivation, item.get_code(codes.LATERALITY))


def _read_operating_points(detection: ContentItem) -> tuple[OperatingPoint, ...]:
    rows = [
        row
        for table in detection.find_children(codes.OPERATING_POINT_TABLE)
        for row in table.find_children(codes.OPERATING_POINT)
    ]
    max_point = _to_int(detection.get_number(codes.MAXIMUM_OPERATING_POINT))
    if max_point and not rows:
        if max_point > _MAX_OPERATING_POINT:
            raise InvalidReport(f"more than {_MAX_OPERATING_POINT} operating points")
        return (OperatingPoint(),) * (max_point + 1)
    return tuple(
        OperatingPoint(
            row.get_text(codes.OPERATING_POINT_DESCRIPTION),
            row.get_number(codes.FALSE_MARKERS_PER_IMAGE),
            row.get_number(codes.LESION_SENSITIVITY),
        )
        for row in rows
    )


def _read_series_uids(document: Dataset) -> dict[str, str]:
    """Return the Series Instance UID of each object in the evidence, by its SOP Instance UID."""
    current = document.get("CurrentRequestedProcedureEvidenceSequence") or ()
    pertinent = document.get("PertinentOtherEvidenceSequence") or ()
    series_uids = {}
    for study in (*current, *pertinent):
        for series in study.ReferencedSeriesSequence:
            for instance in series.ReferencedSOPSequence:
                series_uids[instance.ReferencedSOPInstanceUID] = series.SeriesInstanceUID
    return series_uids


class _ReportParser:
    def __init__(self, document: Dataset) -> None:
        self._root = ContentItem(document)
        self._series = _read_series_uids(document)

    def parse(self) -> MammographyCadReport:
        summary = self._root.require_child(codes.SUMMARY)
        marks: list[Finding | CompositeFeature] = []
        compositions: list[Composition] = []
        for item in (child for group in summary.find_children(codes.INDIVIDUAL_IMPRESSION) for child in group.children):
            if item.is_named(codes.COMPOSITE_FEATURE):
                marks.append(self._read_composite(item))
            elif item.is_named(codes.SINGLE_IMAGE_FINDING) and item.code == codes.BREAST_COMPOSITION:
                compositions += self._read_compositions(item)
            elif item.is_named(codes.SINGLE_IMAGE_FINDING) and item.code != codes.BREAST_GEOMETRY:
                marks.append(self._read_finding(item))
        impression = _read_impression(summary)
        has_findings = summary.code in (codes.ALL_SUCCEEDED_WITH_FINDINGS, codes.NOT_ALL_SUCCEEDED_WITH_FINDINGS)
        report = MammographyCadReport(
            images=tuple(map(self._read_image, self._root.require_child(codes.IMAGE_LIBRARY).children)),
            detections=self._read_section(codes.DETECTIONS),
            analyses=self._read_section(codes.ANALYSES),
            marks=tuple(marks),
            impression=impression,
            compositions=tuple(compositions),
            has_unlocalized_finding=bool(has_findings and not marks and impression and impression.is_suspicious),
        )
        if report.summary != summary.code:
            raise InvalidReport(f'the summary says "{summary.code.meaning}", the content "{report.summary.meaning}"')
        return report

    def _read_image(self, item: ContentItem) -> Image:
        instance = item.source.ReferencedSOPSequence[0]
        if instance.ReferencedSOPInstanceUID not in self._series:
            raise InvalidReport("an image of the library is missing from the evidence")
        texts: dict[str, Any] = {field: item.get_text(name) for field, name, _ in IMAGE_TEXTS}
        modifiers = [
            modifier
            for view in item.find_children(codes.IMAGE_VIEW)
            for modifier in view.find_children(codes.VIEW_MODIFIER)
        ]
        return Image(
            sop_class_uid=instance.ReferencedSOPClassUID,
            sop_instance_uid=instance.ReferencedSOPInstanceUID,
            series_instance_uid=self._series[instance.ReferencedSOPInstanceUID],
            laterality=item.get_code(codes.IMAGE_LATERALITY),
            view=item.get_code(codes.IMAGE_VIEW),
            view_modifiers=tuple(modifier.code for modifier in modifiers),
            horizontal_spacing_mm=item.get_number(codes.HORIZONTAL_SPACING, _MILLIMETRES),
            vertical_spacing_mm=item.get_number(codes.VERTICAL_SPACING, _MILLIMETRES),
            **texts,
        )

    def _read_image_uids(self, item: ContentItem) -> tuple[str, ...]:
        """Return the SOP Instance UIDs of the children of `item` that are IMAGE items or references to them."""
        targets = (self._resolve_reference(child).source for child in item.children)
        images = [target for target in targets if target.ValueType == "IMAGE"]
        return tuple(image.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for image in images)

    def _resolve_reference(self, item: ContentItem) -> ContentItem:
        if "ReferencedContentItemIdentifier" not in item.source:
            return item
        position = item.source.ReferencedContentItemIdentifier
        target = self._root
        for index in position[1:]:
            if not 1 <= index <= len(target.children):
                raise InvalidReport(f"the reference {list(position)} points to no item")
            target = target.children[index - 1]
        return target

    def _read_finding(self, item: ContentItem) -> Finding:
        center = item.require_child(codes.CENTER)
        outlines = item.find_children(codes.OUTLINE)
        images = {uid for graphic in (center, *outlines) for uid in self._read_image_uids(graphic)}
        if len(images) != 1:
            raise InvalidReport("a finding's center and outline lie on one image")
        return Finding(
            **_read_mark_fields(item),
            certainty_percent=item.get_number(codes.CERTAINTY_OF_FINDING),
            image_uid=images.pop(),
            center=center.points[0],
            outline=_remove_closing_point(outlines[0].points) if outlines else (),
            long_axis_mm=item.get_number(codes.LONG_AXIS, _MILLIMETRES),
            area_mm2=item.get_number(codes.AREA, _SQUARE_MILLIMETRES),
            shape=item.get_code(codes.SHAPE) if item.code == codes.DENSITY else None,
            margins=tuple(margin.code for margin in item.find_children(codes.MARGINS) if item.code == codes.DENSITY),
            calcifications=_to_int(item.get_number(codes.NUMBER_OF_CALCIFICATIONS)),
        )

    def _read_compositions(self, item: ContentItem) -> Iterator[Composition]:
        """Yield a Composition for each breast outline that `item` is inferred from."""
        category = item.get_code(codes.BREAST_COMPOSITION)
        if category is None:
            return
        outlines = [
            outline
            for child in item.children
            for outline in self._resolve_reference(child).find_children(codes.BREAST_OUTLINE)
        ]
        for outline in outlines:
            for uid in self._read_image_uids(outline):
                points = _remove_closing_point(outline.points)
                yield Composition(
                    category=category, algorithm=_read_algorithm(item), image_uid=uid, breast_outline=points
                )

    def _read_composite(self, item: ContentItem) -> CompositeFeature:
        return CompositeFeature(
            **_read_mark_fields(item),
            certainty_percent=item.get_number(codes.CERTAINTY_OF_FEATURE),
            findings=tuple(map(self._read_finding, item.find_children(codes.SINGLE_IMAGE_FINDING))),
        )

    def _read_section(self, section: codes.SummaryConcepts) -> tuple[Performed, ...]:
        summary = self._root.require_child(section.summary)
        performed = []
        for name, succeeded in ((section.successful, True), (section.failed, False)):
            for group in summary.find_children(name):
                performed += [self._read_performed(item, succeeded) for item in group.find_children(section.performed)]
        return tuple(performed)

    def _read_performed(self, item: ContentItem, succeeded: bool) -> Performed:
        return Performed(
            type=item.code,
            algorithm=_read_algorithm(item),
            image_uids=self._read_image_uids(item),
            succeeded=succeeded,
            operating_points=_read_operating_points(item),
            recommended_operating_point=_to_int(item.get_number(codes.RECOMMENDED_OPERATING_POINT)),
        )
