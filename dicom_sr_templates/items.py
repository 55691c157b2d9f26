"""Builds and parses SR content items (PS3.3 C.17.3). highdicom's classes do not support by-reference items."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

from dicom_sr_templates import codes
from dicom_sr_templates.encoding import Attributes, build_attributes, build_code_sequence
from dicom_sr_templates.model import InvalidReport, Point

CONTAINS = "CONTAINS"
PROPERTY = "HAS PROPERTIES"
MODIFIER = "HAS CONCEPT MOD"
INFERRED = "INFERRED FROM"
ACQUISITION = "HAS ACQ CONTEXT"
OBSERVATION = "HAS OBS CONTEXT"
SELECTED = "SELECTED FROM"

_TEXT_ATTRIBUTES = {"TEXT": "TextValue", "DATE": "Date", "TIME": "Time", "UIDREF": "UID"}

# The library's items that hold text: the field of Image, the concept and the value type, in the template's order.
IMAGE_TEXTS = (
    ("orientation_row", codes.ORIENTATION_ROW, "TEXT"),
    ("orientation_column", codes.ORIENTATION_COLUMN, "TEXT"),
    ("study_date", codes.STUDY_DATE, "DATE"),
    ("study_time", codes.STUDY_TIME, "TIME"),
    ("content_date", codes.CONTENT_DATE, "DATE"),
    ("content_time", codes.CONTENT_TIME, "TIME"),
)

Item = Attributes | None  # None stands for an optional item that is absent
Children = Iterable[Item]


def decode_code(encoded: Dataset) -> Code:
    """Return the code that an item of a code sequence holds."""
    value = encoded.get("CodeValue") or encoded.get("LongCodeValue") or encoded.get("URNCodeValue")
    return Code(value, encoded.get("CodingSchemeDesignator", ""), encoded.get("CodeMeaning", ""))


def build_item(
    relationship: str | None, value_type: str, name: Code | None, children: Children = (), **values: Any
) -> Attributes:
    """Return a content item of any value type, with `values` as its further attributes."""
    return build_attributes(
        RelationshipType=relationship,
        ValueType=value_type,
        ConceptNameCodeSequence=build_code_sequence(name) if name else None,
        ContentSequence=[child for child in children if child is not None] or None,
        **values,
    )


def build_container(
    relationship: str | None, name: Code, children: Children, template: str | None = None
) -> Attributes:
    """Return a CONTAINER item with SEPARATE continuity. `template` is its TID, if any."""
    templates = [build_attributes(MappingResource="DCMR", TemplateIdentifier=template)] if template else None
    return build_item(
        relationship, "CONTAINER", name, children, ContinuityOfContent="SEPARATE", ContentTemplateSequence=templates
    )


def build_code_item(relationship: str, name: Code, value: Code | None, children: Children = ()) -> Item:
    """Return a CODE item, or None if there is no value."""
    if value is None:
        return None
    return build_item(relationship, "CODE", name, children, ConceptCodeSequence=build_code_sequence(value))


def build_text_item(relationship: str, name: Code, value: str | None, value_type: str = "TEXT") -> Item:
    """Return a TEXT, DATE, TIME or UIDREF item, or None if there is no value."""
    if not value:
        return None
    return build_item(relationship, value_type, name, (), **{_TEXT_ATTRIBUTES[value_type]: value})


def build_num_item(relationship: str, name: Code, value: float | None, unit: Code, children: Children = ()) -> Item:
    """Return a NUM item, or None if there is no value."""
    if value is None:
        return None
    numeric = str(value) if isinstance(value, int) else format_number_as_ds(float(value))
    measured = build_attributes(NumericValue=numeric, MeasurementUnitsCodeSequence=build_code_sequence(unit))
    return build_item(relationship, "NUM", name, children, MeasuredValueSequence=[measured])


def build_reference(relationship: str, position: tuple[int, ...]) -> Attributes:
    """Return a by-reference item that points to a position, counted from 1 at the root."""
    return build_attributes(RelationshipType=relationship, ReferencedContentItemIdentifier=position)


def build_scoord_item(relationship: str, name: Code, points: Sequence[Point], image: Attributes) -> Attributes:
    """Return a SCOORD item that is selected from `image`: one point, or a closed line through several."""
    is_point = len(points) == 1
    path = points if is_point else (*points, points[0])
    data = [float(value) for point in path for value in point]
    return build_item(
        relationship, "SCOORD", name, [image], GraphicType="POINT" if is_point else "POLYLINE", GraphicData=data
    )


class ContentItem:
    """A parsed content item."""

    def __init__(self, source: Dataset) -> None:
        self.source = source
        self.children = [ContentItem(child) for child in source.get("ContentSequence") or ()]
        names = source.get("ConceptNameCodeSequence")
        self.name = decode_code(names[0]) if names else None

    def is_named(self, name: Code) -> bool:
        """Return whether the item's concept name is `name`."""
        return self.name is not None and self.name == name

    def find_children(self, name: Code) -> list["ContentItem"]:
        """Return the children that have this concept name."""
        return [child for child in self.children if child.is_named(name)]

    def require_child(self, name: Code) -> "ContentItem":
        """Return the first child with the concept name `name`. Raises InvalidReport if there is none."""
        matches = self.find_children(name)
        if not matches:
            raise InvalidReport(f"the required item {name.meaning} is missing")
        return matches[0]

    @property
    def code(self) -> Code:
        """The value of a CODE item."""
        return decode_code(self.source.ConceptCodeSequence[0])

    @property
    def text(self) -> str:
        """The value of a TEXT, DATE, TIME or UIDREF item."""
        return str(self.source[_TEXT_ATTRIBUTES[self.source.ValueType]].value)

    @property
    def points(self) -> tuple[Point, ...]:
        """The points of a SCOORD item."""
        data = self.source.GraphicData
        return tuple(zip(data[::2], data[1::2], strict=True))

    def get_code(self, name: Code) -> Code | None:
        """Return the code of the first child of this name, if there is one."""
        return next((child.code for child in self.find_children(name)), None)

    def get_text(self, name: Code) -> str | None:
        """Return the text of the first child of this name, if there is one."""
        return next((child.text for child in self.find_children(name)), None)

    def get_number(self, name: Code, unit_factors: dict[str, float] | None = None) -> float | None:
        """Return the number of the first child of this name, converted by `unit_factors` if they are given."""
        for child in self.find_children(name):
            for measured in child.source.MeasuredValueSequence:
                unit = measured.MeasurementUnitsCodeSequence[0].CodeValue
                if unit_factors and unit not in unit_factors:
                    raise InvalidReport(f"{name.meaning} cannot be measured in {unit}")
                factor = unit_factors[unit] if unit_factors else 1
                return float(measured.NumericValue) * factor
        return None
