"""Corrections and rejection notes, and the results that a PACS shows after them."""

import copy
import itertools

import numpy as np
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, KeyObjectSelectionDocumentStorage, MammographyCADSRStorage, generate_uid

from dicom_sr_templates import build_dataset, codes, read_report
from tests.support.fixed_delay import TINY_SHAPE
from tests.support.images import make_small_mammogram, set_pixels

QUALITY = "113001"
SAFETY = "113037"
WORKLIST = "113038"
KEY_IMAGES = "113000"
_SEEDS = itertools.count(100)


def make_unique_mammogram(side="L", view="CC", **attributes):
    """A tiny image whose pixels no other has."""
    pixels = np.random.default_rng(next(_SEEDS)).integers(1000, 1100, TINY_SHAPE, np.uint16)
    return set_pixels(make_small_mammogram(side, view, **attributes), pixels)


def add_mass(image):
    pixels = image.pixel_array.copy()
    pixels[:10, 15:25] = 4000
    return set_pixels(image, pixels)


def copy_with_shutter(image):
    """A copy whose display shutter hides the upper half, where the phantom has its mass in the CC view."""
    [copy] = copy_with_attributes(
        [image],
        ShutterShape="RECTANGULAR",
        ShutterLeftVerticalEdge=1,
        ShutterRightVerticalEdge=image.Columns,
        ShutterUpperHorizontalEdge=image.Rows // 2,
        ShutterLowerHorizontalEdge=image.Rows,
    )
    return copy


def copy_with_attributes(images, new_uids=False, **attributes):
    copies = copy.deepcopy(images)
    for image in copies:
        image.update(build_dataset(**attributes))
        if new_uids:
            image.SOPInstanceUID = generate_uid()
    return copies


def make_rejection_note(images, title=QUALITY):
    """A Key Object Selection document (TID 2010) that names the images."""
    references = [
        build_dataset(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)
        for image in images
    ]
    made = build_dataset(
        SOPClassUID=KeyObjectSelectionDocumentStorage,
        SOPInstanceUID=generate_uid(),
        SeriesInstanceUID=generate_uid(),
        StudyInstanceUID=images[0].StudyInstanceUID,
        StudyDate=images[0].StudyDate,
        PatientID=images[0].PatientID,
        Modality="KO",
        ConceptNameCodeSequence=[build_dataset(CodeValue=title, CodingSchemeDesignator="DCM", CodeMeaning="Title")],
        ContentSequence=[
            build_dataset(ValueType="IMAGE", ReferencedSOPSequence=[reference]) for reference in references
        ],
    )
    made.file_meta = FileMetaDataset()
    made.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return made


def list_visible_results(pacs, study):
    return exclude_rejected(pacs.list_objects(study))


def exclude_rejected(objects):
    """The results that a PACS shows if it honours rejection notes, in the order of their revisions."""
    notes = [dataset for dataset in objects if dataset.Modality == "KO"]
    hidden = {item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for note in notes for item in note.ContentSequence}
    results = [dataset for dataset in objects if dataset.Modality != "KO" and dataset.SOPInstanceUID not in hidden]
    return sorted(results, key=lambda dataset: dataset.SeriesNumber)


def get_latest_cad_sr(pacs, study):
    reports = [
        dataset for dataset in list_visible_results(pacs, study) if dataset.SOPClassUID == MammographyCADSRStorage
    ]
    return reports[-1] if reports else None


def is_complete(cad_sr):
    return read_report(cad_sr).summary in (codes.ALL_SUCCEEDED_WITH_FINDINGS, codes.ALL_SUCCEEDED_WITHOUT_FINDINGS)


def list_note_titles(pacs):
    """The Patient ID and the document title of each rejection note."""
    notes = [dataset for dataset in pacs.stored if dataset.Modality == "KO"]
    return [(note.PatientID, note.ConceptNameCodeSequence[0].CodeValue) for note in notes]


def get_covered_uids(cad_sr):
    return {image.sop_instance_uid for image in read_report(cad_sr).images}


def get_marked_uids(cad_sr):
    return {finding.image_uid for finding in read_report(cad_sr).findings}


def get_instance_uids(images):
    return {image.SOPInstanceUID for image in images}
