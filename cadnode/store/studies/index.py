"""Copies the columns for the worklist and for searches from headers and reports."""

from typing import Any

from sqlalchemy.orm import Session

from cadnode.findings.readings import ReconciliationStatus, Status
from cadnode.intake.header import Header
from cadnode.results.findings_json import build_findings_content
from cadnode.results.revision import Revision
from cadnode.results.stored_findings import read_findings
from cadnode.results.stored_result import load_result
from cadnode.store.data_directory import DataDirectory
from cadnode.store.search import add_identity
from cadnode.store.tables.studies import Instance, Report, Study
from cadnode.store.text_normalization import sanitize_text

_MAX_STATION_NAME_LENGTH = 32

ReportedImages = dict[str, dict[str, Any]]  # the images of a findings.json, by SOP Instance UID


def describe_instance(instance: Instance, header: Header) -> None:
    """Copies the patient, view and station from `header` to `instance`."""
    instance.patient_id = sanitize_text(header.get_string("PatientID"))
    instance.issuer = sanitize_text(header.get_string("IssuerOfPatientID"))
    instance.patient_name = sanitize_text(header.get_string("PatientName"))
    instance.accession_number = sanitize_text(header.get_string("AccessionNumber"))
    instance.view = " ".join(filter(None, (header.laterality, header.view))) or None
    station_name = sanitize_text(header.get_string("StationName"))[:_MAX_STATION_NAME_LENGTH]
    instance.station = f"{instance.calling_ae_title} {station_name}".strip()


def describe_study(study: Study, header: Header) -> None:
    """Copies the patient, accession number and date from `header` to `study`."""
    study.patient_id = sanitize_text(header.get_string("PatientID"))
    study.patient_name = sanitize_text(header.get_string("PatientName"))
    study.accession_number = sanitize_text(header.get_string("AccessionNumber"))
    study_date = header.get_date("StudyDate")
    study.study_date = study_date.isoformat() if study_date else None


def index_identity(session: Session, study: Study, header: Header) -> None:
    """Makes `study` searchable by the identity in `header`."""
    add_identity(
        session,
        study,
        header.get_string("PatientID"),
        header.get_string("PatientName"),
        header.get_string("AccessionNumber"),
    )


def copy_conclusion(study: Study, revision: Revision) -> None:
    """Copies what the worklist shows of `revision`, the latest of `study`."""
    reading = revision.reading
    triage = reading.exam_triage
    study.score = reading.conclusion.max_image_score
    study.marks = None if reading.has_unlocalized_finding and not revision.shown else len(revision.shown)
    study.unread = len(reading.unread)
    study.is_fully_read = reading.is_complete
    study.missing_views = list(reading.missing_views)
    study.triage = triage.band if triage else None
    study.triage_rank = triage.rank if triage else None


def load_findings(data_directory: DataDirectory, report: Report) -> dict[str, Any]:
    """Returns the result of `report` with the keys of findings.json.

    Releases up to 0.3.0 stored only that file. Raises OSError if it is lost, and ValueError if it is corrupt.
    """
    if report.result is None:
        return read_findings(data_directory.get_results_directory(report.study.uid, report.revision))
    return build_findings_content(Revision(load_result(report.result), headers={}))


def load_reported_images(data_directory: DataDirectory, study: Study) -> ReportedImages:
    """Returns the image entries of the latest report, or {} if there is none or it cannot be loaded."""
    try:
        images = load_findings(data_directory, study.reports[-1])["images"] if study.reports else []
    except (FileNotFoundError, ValueError):
        return {}
    return {image["sop_instance_uid"]: image for image in images}


def copy_image_scores(study: Study, reported: ReportedImages) -> None:
    """Gives each current copy its marks and score from the latest report, and counts the partly searched images."""
    study.partly_searched = sum(1 for image in reported.values() if image["not_searched"])
    for instance in study.instances:
        image = reported.get(instance.sop_instance_uid)
        if image and image["status"] == Status.READ and instance.reconciliation_status == ReconciliationStatus.CURRENT:
            instance.marks = sum(finding["shown"] for finding in image["findings"])
            instance.score = image["malignancy"]
        else:
            instance.marks = None
            instance.score = None
