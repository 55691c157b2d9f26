"""Completes migration 0003 while the node runs, since the worklist's columns come from the stored files."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.errors import CorruptFileError
from cadnode.findings.readings import Status
from cadnode.intake.header import read_header
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.studies.index import describe_instance, describe_study, index_identity, load_reported_images
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Study

_BATCH_SIZE = 50


def describe_older_studies(database: Database, data_directory: DataDirectory) -> bool:
    """Describes one batch of studies, and returns whether more may be left."""
    with database.read() as session:
        ids = session.scalars(
            select(Study.id).filter_by(patient_id=None).order_by(Study.id.desc()).limit(_BATCH_SIZE)
        ).all()
    for study_id in ids:
        with database.write() as session:
            _describe_from_files(session, session.get_one(Study, study_id), data_directory)
    return len(ids) == _BATCH_SIZE


def _describe_from_files(session: Session, study: Study, data_directory: DataDirectory) -> None:
    study.patient_id = ""
    for instance in reversed(study.instances):
        if instance.status == Status.FAILED and instance.reading:
            instance.set_failure(FailureStage.READING, instance.reading["reason"])
        try:
            header = read_header(data_directory.get_object_or_header_path(instance.sha256))
        except CorruptFileError:
            continue
        describe_instance(instance, header)
        describe_study(study, header)
        index_identity(session, study, header)
    for report in study.reports:
        report.patient_id = report.patient_id or study.patient_id
    if images := load_reported_images(data_directory, study).values():
        study.score = max((image["malignancy"] for image in images if image["status"] == Status.READ), default=None)
        study.marks = sum(finding["shown"] for image in images for finding in image["findings"])
        study.unread = sum(image["status"] != Status.READ for image in images)
