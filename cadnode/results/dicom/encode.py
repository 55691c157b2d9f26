"""Encodes the DICOM objects of a revision."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from io import BytesIO

from pydicom import Dataset, uid

from cadnode.options import DEFAULT_OBJECTS, ResultKind, Viewer
from cadnode.results.dicom.cad_sr import build_cad_sr
from cadnode.results.dicom.common import FIRST_SEGMENTATION_SERIES
from cadnode.results.dicom.measurement_report import build_measurement_report
from cadnode.results.revision import Revision

SOP_CLASSES = {
    ResultKind.CAD_SR: uid.MammographyCADSRStorage,
    ResultKind.MEASUREMENT_REPORT: uid.ComprehensiveSRStorage,
    ResultKind.SEGMENTATION: uid.SegmentationStorage,
    ResultKind.PRESENTATION_STATE: uid.GrayscaleSoftcopyPresentationStateStorage,
    ResultKind.SUMMARY_IMAGE: uid.SecondaryCaptureImageStorage,
}


@dataclass(frozen=True)
class ResultObject:
    """A result as the bytes of a DICOM file."""

    kind: str
    file_name: str
    sop_instance_uid: str
    content: bytes

    @classmethod
    def from_dataset(cls, kind: str, suffix: str, dataset: Dataset) -> "ResultObject":
        """Encode a data set, for a file that is named after its kind and a suffix."""
        buffer = BytesIO()
        dataset.save_as(buffer, enforce_file_format=True)
        return cls(kind, f"{kind}{suffix}.dcm", dataset.SOPInstanceUID, buffer.getvalue())


def encode_result_objects(
    revision: Revision,
    kinds: Collection[ResultKind] = DEFAULT_OBJECTS,
    viewer: Viewer = Viewer.STANDARD,
    deflate: bool = False,
) -> Iterator[ResultObject]:
    """Yield the objects of these kinds. A study without images has none, since a report must refer to one.

    With `deflate`, a Segmentation takes a few kB instead of a megabyte or more, but not every program can open it.
    """
    if not revision.images:
        return
    if ResultKind.CAD_SR in kinds:
        yield ResultObject.from_dataset(ResultKind.CAD_SR, "", build_cad_sr(revision))
    if ResultKind.MEASUREMENT_REPORT in kinds:
        yield ResultObject.from_dataset(ResultKind.MEASUREMENT_REPORT, "", build_measurement_report(revision))
    # The other kinds import highdicom, which is slow to load, and which a study without marks does not need by default.
    if ResultKind.SEGMENTATION in kinds and revision.shown:
        yield from _encode_segmentations(revision, viewer, deflate)
    if ResultKind.PRESENTATION_STATE in kinds:
        from cadnode.results.dicom.presentation_state import build_presentation_states

        for state in build_presentation_states(revision):
            yield ResultObject.from_dataset(ResultKind.PRESENTATION_STATE, f"_{state.InstanceNumber}", state)
    if ResultKind.SUMMARY_IMAGE in kinds:
        from cadnode.results.dicom.summary_image import build_summary_image

        yield ResultObject.from_dataset(ResultKind.SUMMARY_IMAGE, "", build_summary_image(revision))


def _encode_segmentations(revision: Revision, viewer: Viewer, deflate: bool) -> Iterator[ResultObject]:
    from cadnode.results.dicom.segmentation import build_segmentation

    variant = "" if viewer is Viewer.STANDARD else f"_{viewer}"
    marked = [image for image in revision.reading.read if image.shown]
    for index, image in enumerate(marked):
        dataset = build_segmentation(revision, image, FIRST_SEGMENTATION_SERIES + index, viewer)
        if deflate:
            dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        yield ResultObject.from_dataset(ResultKind.SEGMENTATION, f"_{index + 1}{variant}", dataset)
