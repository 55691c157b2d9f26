"""An image's shown findings as a DICOM Segmentation, one segment each."""

import numpy as np
from highdicom import AlgorithmIdentificationSequence, seg
from highdicom.color import CIELabColor
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import ExplicitVRLittleEndian

from cadnode.findings.readings import ImageReading
from cadnode.intake.header import Header
from cadnode.options import Viewer
from cadnode.results.dicom import highdicom_inputs
from cadnode.results.dicom.common import Series, add_common_attributes
from cadnode.results.lesion_codes import KINDS
from cadnode.results.marks import Mark, derive_uid
from cadnode.results.masks import fill_outline
from cadnode.results.report_text import describe_finding
from cadnode.results.revision import Revision
from cadnode.version import PRODUCT
from dicom_sr_templates import build_dataset


def build_segmentation(revision: Revision, image: ImageReading, series_offset: int, viewer: Viewer) -> Dataset:
    """Return a binary Segmentation (PS3.3 A.51). With no frame of reference, it must have the size of its image."""
    marks = revision.get_shown_marks(image)
    header = revision.get_header(image)
    series = Series(revision, series_offset, "" if viewer is Viewer.STANDARD else viewer)
    masks = np.zeros((len(marks), *header.shape), bool)
    for mask, mark in zip(masks, marks, strict=True):
        fill_outline(mask, mark.finding.outline)
    # highdicom copies and checks each frame many times, which takes 60 ms at full size, so it gets 1 x 1 frames.
    source = highdicom_inputs.build_mammography_source(header)
    source.Rows = source.Columns = 1
    result = seg.Segmentation(
        source_images=[source],
        pixel_array=np.zeros((1, 1, 1, len(marks)), bool),
        segmentation_type="BINARY",
        segment_descriptions=[_describe_segment(revision, mark, number) for number, mark in enumerate(marks, 1)],
        omit_empty_frames=False,
        content_label="CAD_MARKS",
        content_description="Findings marked by research software",
        manufacturer_model_name=PRODUCT,
        software_versions=revision.version,
        device_serial_number=revision.reading.model.version,
        transfer_syntax_uid=ExplicitVRLittleEndian,
        **highdicom_inputs.build_series_arguments(series),
    )
    _set_frames(result, masks)
    highdicom_inputs.restore_sop_class(result, header)
    for item in (*result.DimensionOrganizationSequence, *result.DimensionIndexSequence):
        item.DimensionOrganizationUID = derive_uid(series.uid, "dimension")  # highdicom generates a random one
    result.ContentCreatorName = ""  # type 2 in earlier editions of the standard
    result.PatientOrientation = list(header.patient_orientation)
    result.LossyImageCompression = "01" if header.get_string("LossyImageCompression") == "01" else "00"
    if viewer is Viewer.OHIF:
        result.SharedFunctionalGroupsSequence[0].update(_build_spatial_groups(header))
    return add_common_attributes(revision, result, f"CAD marks {image.label}")


def _set_frames(result: Dataset, masks: np.ndarray) -> None:
    """Replace the frames of `result` with `masks`, a boolean array of (segments, rows, columns)."""
    _, result.Rows, result.Columns = masks.shape
    has_overlap = len(masks) > 1 and np.count_nonzero(masks.any(axis=0)) < np.count_nonzero(masks)
    result.SegmentsOverlap = "YES" if has_overlap else "NO"
    result.add_new("PixelData", "OB", np.packbits(masks, bitorder="little").tobytes())


def _describe_segment(revision: Revision, mark: Mark, number: int) -> seg.SegmentDescription:
    kind = KINDS[mark.finding.kind]
    segment = seg.SegmentDescription(
        segment_number=number,
        segment_label=mark.name,
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=kind.general_code,
        algorithm_type="AUTOMATIC",
        algorithm_identification=AlgorithmIdentificationSequence(
            kind.detector, codes.DCM.ArtificialIntelligence, revision.get_version(mark.image)
        ),
        tracking_uid=mark.tracking_uid,
        tracking_id=mark.name,
        anatomic_regions=[codes.SCT.Breast],
        display_color=CIELabColor.from_rgb(*kind.colour),
    )
    segment.SegmentDescription = describe_finding(mark.finding)
    return segment


def _build_spatial_groups(header: Header) -> Dataset:
    """OHIF needs these groups, although PS3.3 A.51.5 allows them only with a patient frame of reference."""
    spacing = [f"{millimetres:.6g}" for millimetres in header.spacing_mm or (1, 1)]
    return build_dataset(
        PixelMeasuresSequence=[build_dataset(PixelSpacing=spacing, SliceThickness=1)],
        PlaneOrientationSequence=[build_dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
