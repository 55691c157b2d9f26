"""Determines what the node already has of an exam, and whether the present model has read it."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.findings.readings import ReconciliationStatus, Status
from cadnode.node.retrieval.archive import RetrieveTarget
from cadnode.settings import DatabaseSettings
from cadnode.store.heartbeat import list_live_processes
from cadnode.store.tables.retrieval import ExamState, RetrievalExam
from cadnode.store.tables.studies import IN_PROGRESS, Instance, Study, StudyState
from cadnode.store.text_normalization import sanitize_text


class NoWorkerError(Exception):
    """No worker is running, so the present model is unknown."""


def list_outdated_instances(session: Session, settings: DatabaseSettings, study_uid: str) -> list[Instance]:
    """Returns the reported objects of a study whose reading is not that of every running worker's model.

    Raises NoWorkerError if the study has such readings to compare, and no worker is running.
    """
    current = select(Instance).filter_by(reconciliation_status=ReconciliationStatus.CURRENT).join(Study)
    has_reading = Instance.status.is_not(None) & Instance.model_checksum.is_not(None)
    instances = session.scalars(current.where(Study.uid == study_uid, has_reading)).all()
    processes = list_live_processes(session, settings)
    fingerprints = {process.detail["fingerprint"] for process in processes if "fingerprint" in process.detail}
    if instances and not fingerprints:
        raise NoWorkerError
    return [instance for instance in instances if {instance.model_checksum} != fingerprints]


def get_held_state(session: Session, study_uid: str, outdated: Collection[Instance]) -> ExamState | None:
    """Returns the state of an exam that needs no transfer, or None if it has to be fetched.

    An exam from a modality keeps its reading by any model, since its report may be in clinical use.
    """
    study = session.scalar(select(Study).filter_by(uid=study_uid))
    if study is None or study.state == StudyState.TOO_OLD:
        return None
    if not study.is_retrieved:
        if study.state in IN_PROGRESS:
            return ExamState.HELD
        if study.score is None:
            return None
        return ExamState.OTHER_MODEL if outdated else ExamState.HELD
    earlier = select(RetrievalExam.id).filter_by(study_uid=study_uid, state=ExamState.FETCHED)
    return ExamState.HELD if session.scalar(earlier) and not outdated else None


def list_stored_uids(session: Session, study_uid: str, outdated: Collection[Instance]) -> set[str]:
    """Returns the SOP Instance UIDs that a study has. That of an `outdated` object counts once it has arrived again."""
    stored = select(Instance.sop_instance_uid, Instance.arrival_sequence).join(Study).where(Study.uid == study_uid)
    is_accepted = Instance.reconciliation_status.is_distinct_from(ReconciliationStatus.TOO_OLD)
    outdated_arrivals = {instance.sop_instance_uid: instance.arrival_sequence for instance in outdated}
    return {
        uid
        for uid, arrival_sequence in session.execute(stored.where(is_accepted, Instance.refusal.is_(None)))
        if arrival_sequence > outdated_arrivals.get(uid, -1)
    }


def list_returned_results(session: Session, instances: Collection[RetrieveTarget]) -> set[str]:
    """Returns the UIDs of those `instances` that are stored as results of cadnode, and so without a study."""
    results = select(Instance.sop_instance_uid).filter_by(study_id=None, status=Status.SKIPPED)
    uids = [sanitize_text(str(instance.sop_instance_uid)) for instance in instances]
    return set(session.scalars(results.where(Instance.sop_instance_uid.in_(uids))))
