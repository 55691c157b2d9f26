"""Revisions of made-up readings, for the tests of results in which the model does not matter."""

import csv
from dataclasses import replace
from io import BytesIO

import pydicom

from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.readings import ImageReading, ReconciliationStatus, Status, StudyReading
from cadnode.intake.header import read_header
from cadnode.results.dicom.encode import encode_result_objects
from cadnode.results.revision import Revision
from tests.support.findings import MODEL, make_finding
from tests.support.images import save

MASS = make_finding(0.9, x=20, point=0, suspicion=0.8, birads=4, features={"contrast": 0.123456789, "size": -2.0})
WEAKER_MASS = make_finding(0.3, x=50, point=1, suspicion=0.2, suspicious=False)
CANDIDATE = make_finding(0.01, x=80, suspicion=0.01, suspicious=False, features={"size": 1.0, "spread": 3.0})
TOO_COARSE = "Its pixels are too coarse."
DEVICE = "A device hides tissue."


def read(*findings, **fields):
    """The outcome of an image that was read, which is suspicious if it has a shown finding."""
    is_marked = any(finding.shown for finding in findings)
    assessment = Assessment(
        findings,
        birads=4 if is_marked else 1,
        malignancy=0.8 if is_marked else 0.1,
        acquisition=Acquisition.DIGITAL,
        searched=tuple(LesionKind),
    )
    return {"status": Status.READ, "assessment": replace(assessment, **fields)}


NORMAL = read(CANDIDATE)
MARKED = read(MASS, WEAKER_MASS, CANDIDATE)
COARSE = read(
    searched=tuple(kind for kind in LesionKind if kind is not LesionKind.CALCIFICATION_CLUSTER),
    not_searched={LesionKind.CALCIFICATION_CLUSTER: TOO_COARSE},
)
HIDDEN = read(hidden_tissue=DEVICE)
HIDDEN_AND_MARKED = read(MASS, WEAKER_MASS, hidden_tissue=DEVICE)
FAILED = {"status": Status.FAILED, "reason": "It is cut short."}
COMPANION = {"status": Status.SKIPPED, "reason": "It is a slice of a view that was read.", "is_companion": True}
REJECTED = {"status": Status.SKIPPED, "reason": "It was rejected.", "standing": ReconciliationStatus.REJECTED}
OTHER_PATIENT = {
    "status": Status.FAILED,
    "reason": "It is another patient's.",
    "standing": ReconciliationStatus.OTHER_PATIENT,
}


def make_revision(directory, *pairs):
    """Saves each data set, and gives it the outcome with which it is paired."""
    images = []
    headers = {}
    for dataset, outcome in pairs:
        header = read_header(*save(directory, dataset))
        headers[header.sop_instance_uid] = header
        images.append(ImageReading(header.sop_instance_uid, laterality=header.laterality, view=header.view, **outcome))
    return Revision(StudyReading(header.study_instance_uid, tuple(images), MODEL), headers)


def add_unusable_file(revision):
    return replace(revision, reading=replace(revision.reading, unusable_files=("It is an empty file.",)))


def read_table(directory, name):
    """One of the CSV tables, as rows of text."""
    with (directory / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def encode_and_parse_objects(revision, *kinds, **options):
    """The result objects, as a PACS parses them."""
    return [pydicom.dcmread(BytesIO(result.content)) for result in encode_result_objects(revision, *kinds, **options)]


def write_result_objects(directory, results):
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{result.sop_instance_uid}.dcm" for result in results]
    for path, result in zip(paths, results, strict=True):
        path.write_bytes(result.content)
    return paths
