"""Each image's marks and status as a Grayscale Softcopy Presentation State, for viewers that draw no SR."""

import textwrap
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from highdicom import PresentationLUTTransformation, pr
from highdicom.color import CIELabColor
from pydicom import Dataset

from cadnode.errors import CorruptFileError
from cadnode.findings.readings import ImageReading
from cadnode.intake.eligibility import is_displayed_2d
from cadnode.intake.grayscale import get_modality_transform, get_voi_transform, is_inverted
from cadnode.intake.header import Header
from cadnode.intake.shutters import get_display_shutter
from cadnode.results.dicom import highdicom_inputs
from cadnode.results.dicom.common import PRESENTATION_STATE_SERIES, Series, add_common_attributes
from cadnode.results.lesion_codes import KINDS
from cadnode.results.marks import Mark
from cadnode.results.report_text import format_image_status
from cadnode.results.revision import Revision
from cadnode.version import PRODUCT

_WHITE = (255, 255, 255)
_MAX_LINE_LENGTH = 44
_MAX_LINE_COUNT = 20  # a text object holds at most 1024 characters
_MAX_INTEGER_STRING = 2**31 - 1
_PIXELS = pr.AnnotationUnitsValues.PIXEL


def build_presentation_states(revision: Revision) -> Iterator[Dataset]:
    """Yield a presentation state for every displayed mammogram. One without marks still states whether it was read."""
    displayed = [image for image in revision.images if _is_displayed(revision.get_header(image))]
    for number, image in enumerate(displayed, 1):
        yield add_common_attributes(revision, _build_presentation_state(revision, image, number), "CAD marks")


def _is_displayed(header: Header) -> bool:
    return is_displayed_2d(header) and all(1 < length < 2**16 for length in header.shape)


def _build_presentation_state(revision: Revision, image: ImageReading, number: int) -> Dataset:
    header = revision.get_header(image)
    source = highdicom_inputs.build_mammography_source(header)
    marks = revision.get_shown_marks(image)
    status_layer = _build_layer("CAD STATUS", 1, _WHITE)
    mark_layers = {}
    for order, kind in enumerate(dict.fromkeys(mark.finding.kind for mark in marks), 2):
        last_word = KINDS[kind].title.split()[-1]  # a layer's name has at most 16 characters
        mark_layers[kind] = _build_layer(f"CAD {last_word.upper()}", order, KINDS[kind].colour)
    annotations = [pr.GraphicAnnotation([source], status_layer, text_objects=[_build_status_text(image, source)])]
    annotations += [_build_annotation(mark, source, mark_layers[mark.finding.kind]) for mark in marks]

    state = pr.GrayscaleSoftcopyPresentationState(
        referenced_images=[source],
        content_label="CAD_MARKS" if image.assessment else "CAD_NOT_READ",
        content_description=f"CAD {image.label}, revision {revision.number}",
        graphic_layers=[status_layer, *mark_layers.values()],
        graphic_annotations=annotations,
        presentation_lut_transformation=PresentationLUTTransformation("INVERSE" if is_inverted(header) else "IDENTITY"),
        manufacturer_model_name=PRODUCT,
        software_versions=revision.version,
        device_serial_number=revision.reading.model.version,
        **highdicom_inputs.build_series_arguments(Series(revision, PRESENTATION_STATE_SERIES), number),
    )
    highdicom_inputs.restore_sop_class(state, header)
    state.Laterality = None
    state.update(_build_display_attributes(header))
    row_spacing_mm, column_spacing_mm = header.spacing_mm or (1, 1)
    if row_spacing_mm != column_spacing_mm:  # highdicom assumes square pixels
        [area] = state.DisplayedAreaSelectionSequence
        vertical_size = np.clip(1000 * row_spacing_mm / column_spacing_mm, 1, _MAX_INTEGER_STRING)
        area.PresentationPixelAspectRatio = [round(vertical_size), 1000]
    return state


def _build_display_attributes(header: Header) -> Dataset:
    """Copy the grayscale transforms and shutter of `header`, since a presentation state overrides the image's."""
    display = get_display_shutter(header)
    if display:
        display.ShutterPresentationValue = 0  # black
    with suppress(CorruptFileError):  # the image was not read, and its status says why
        display.update(get_modality_transform(header))
        voi = get_voi_transform(header)
        if voi:
            display.SoftcopyVOILUTSequence = [voi]
    return display


def _build_layer(name: str, order: int, colour: tuple[int, int, int]) -> pr.GraphicLayer:
    layer = pr.GraphicLayer(name, order, display_color=CIELabColor.from_rgb(*colour))
    layer.GraphicLayerRecommendedDisplayGrayscaleValue = 0xFFFF  # for monochrome displays
    return layer


def _build_status_text(image: ImageReading, source: Dataset) -> pr.TextObject:
    """Put the image's status in a lower corner on the nipple's side, away from the breast and the viewer's labels."""
    if image.assessment:
        towards_nipple, _ = image.assessment.axes
        nipple_is_right = towards_nipple[0] >= 0
    else:
        nipple_is_right = image.laterality != "R"
    left = 0.5 if nipple_is_right else 0.02
    status = format_image_status(image).replace("\\", "/")  # highdicom refuses a backslash
    lines = textwrap.wrap(f"CAD, research only. {status}", _MAX_LINE_LENGTH, max_lines=_MAX_LINE_COUNT)
    return pr.TextObject(
        "\r\n".join(lines),
        _PIXELS,
        bounding_box=(left * source.Columns, 0.8 * source.Rows, (left + 0.48) * source.Columns, 0.95 * source.Rows),
        text_justification="RIGHT" if nipple_is_right else "LEFT",
    )


def _build_annotation(mark: Mark, source: Dataset, layer: pr.GraphicLayer) -> pr.GraphicAnnotation:
    points = mark.finding.outline
    outline = pr.GraphicObject(
        pr.GraphicTypeValues.POLYLINE,
        np.array([*points, points[0]]),
        _PIXELS,
        tracking_id=mark.name,
        tracking_uid=mark.tracking_uid,
    )
    caption = pr.TextObject(
        mark.caption,
        _PIXELS,
        anchor_point=max(points, key=lambda point: point[1]),  # the lowest
        anchor_point_visible=False,
        tracking_id=mark.name,
        tracking_uid=mark.tracking_uid,
    )
    return pr.GraphicAnnotation([source], layer, graphic_objects=[outline], text_objects=[caption])
