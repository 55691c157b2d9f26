"""A study on one page, as a Secondary Capture that any viewer shows: the views hung back to back, and the report."""

import numpy as np
from highdicom import sc
from pydicom import Dataset

from cadnode.results.dicom.common import SUMMARY_IMAGE_SERIES, Series, add_common_attributes
from cadnode.results.dicom.highdicom_inputs import build_series_arguments
from cadnode.results.revision import Revision
from cadnode.results.summary_page import draw_summary_page
from dicom_sr_templates import build_dataset
from dicom_sr_templates.document import build_instance_reference


def build_summary_image(revision: Revision) -> Dataset:
    """Return the summary page as a Secondary Capture image (PS3.3 A.8.1)."""
    result = sc.SCImage(
        pixel_array=np.asarray(draw_summary_page(revision)),
        photometric_interpretation="RGB",
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        study_instance_uid=revision.reading.study_instance_uid,
        **build_series_arguments(Series(revision, SUMMARY_IMAGE_SERIES)),
    )
    result.PatientOrientation = []  # highdicom demands one, but a page of several views has none
    result.Laterality = ""
    result.ImageType = ["DERIVED", "SECONDARY"]
    result.ConversionType = "SYN"
    result.BurnedInAnnotation = "NO"  # its text does not identify the patient
    references = [build_instance_reference(revision.get_header(image)) for image in revision.images]
    result.SourceImageSequence = [build_dataset(**dict(reference)) for reference in references]
    return add_common_attributes(revision, result, "CAD summary")
