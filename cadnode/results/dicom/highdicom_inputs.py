"""The arguments of highdicom's constructors, which build every result object but the two structured reports."""

from typing import Any

from pydicom import Dataset
from pydicom.uid import DigitalMammographyXRayImageStorageForPresentation

from cadnode.intake.header import Header
from cadnode.results.dicom.common import Series, get_instance_uids
from cadnode.version import PRODUCT
from dicom_sr_templates import build_dataset
from dicom_sr_templates.writing import TYPE_2_IDENTITY


def build_series_arguments(series: Series, instance_number: int = 1) -> dict[str, Any]:
    """Return the numbers, UIDs and manufacturer that every constructor takes."""
    return {
        "series_number": series.number,
        "series_instance_uid": series.uid,
        "instance_number": instance_number,
        "sop_instance_uid": series.derive_instance_uid(instance_number),
        "manufacturer": PRODUCT,
    }


def build_source_dataset(header: Header) -> Dataset:
    """Return a minimal valid data set for `header`, with empty patient attributes. See `add_common_attributes`."""
    result = build_dataset(
        **dict.fromkeys(TYPE_2_IDENTITY),
        SOPClassUID=header.sop_class_uid,
        SOPInstanceUID=header.sop_instance_uid,
        SeriesInstanceUID=get_instance_uids(header).series_instance_uid,
        StudyInstanceUID=header.study_instance_uid,
    )
    if "Rows" in header.dataset:
        result.Rows, result.Columns = header.shape
    return result


def build_mammography_source(header: Header) -> Dataset:
    """Substitute the mammography SOP class, since highdicom requires volume geometry for the tomosynthesis class."""
    image = build_source_dataset(header)
    image.SOPClassUID = DigitalMammographyXRayImageStorageForPresentation
    image.Modality = "MG"
    image.SamplesPerPixel = 1
    return image


def restore_sop_class(result: Dataset, header: Header) -> None:
    """Set every Referenced SOP Class UID in `result` to the SOP class of `header`."""
    for element in result.iterall():
        if element.keyword == "ReferencedSOPClassUID":
            element.value = header.sop_class_uid
