"""Creates a study's next revision. If two workers try concurrently, only one commits."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import select, update
from sqlalchemy.orm import Session, contains_eager, joinedload, selectinload, undefer

from cadnode.errors import CorruptFileError
from cadnode.findings.readings import ReconciliationStatus
from cadnode.node.worker import outcomes
from cadnode.node.worker.change_detection import has_changed
from cadnode.node.worker.moved_images import find_moved_instance_ids
from cadnode.node.worker.read_image import ReadJobHandler
from cadnode.node.worker.reconciled_study import ReconciledStudy
from cadnode.node.worker.stored_readings import compute_missing_digest, load_copy
from cadnode.node.worker.withdrawals import Withdrawal, plan_withdrawals
from cadnode.node.worker.write_revision import RevisionDraft
from cadnode.reader.protocol import ReaderProtocol
from cadnode.results.report_text import format_study_status
from cadnode.results.stored_result import dump_result
from cadnode.settings import Destination
from cadnode.store import audit
from cadnode.store.audit import Event, Outcome
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.jobs import Job
from cadnode.store.studies import index, retention, work
from cadnode.store.studies.lifecycle import StudyEvent, apply_event
from cadnode.store.tables.deliveries import Delivery, WithdrawalReason
from cadnode.store.tables.failures import FailureStage
from cadnode.store.tables.studies import Instance, Report, Study, StudyState
from cadnode.store.text_normalization import sanitize_text

logger = logging.getLogger(__name__)


class ReportJobHandler:
    """Runs the jobs of Task.REPORT."""

    def __init__(
        self,
        database: Database,
        data_directory: DataDirectory,
        reader: ReaderProtocol,
        images: ReadJobHandler,
        destinations: Sequence[Destination],
    ) -> None:
        self._database = database
        self._data_directory = data_directory
        self._reader = reader
        self._images = images
        self._destinations = destinations

    def run(self, job: Job) -> None:
        """Creates the next revision. If nothing has changed, delivers the last one to destinations that lack it."""
        study = self._load(job.subject_id)
        if study.state != StudyState.REPORTING:  # already reported, or reopened, in which case another job follows
            return
        reconciled_study = self._reconcile_study(study)
        is_unchanged = study.reports and not has_changed(reconciled_study, study.reports[-1], study.is_reprocessed)
        same = study.reports[-1] if is_unchanged else None
        if same is None and self._read_with_present_model(study, reconciled_study):
            self.run(job)
            return
        has_received_image = any(not instance.refusal for instance in reconciled_study.current)
        is_due = same is None and bool(study.reports or (reconciled_study.revision.images and has_received_image))
        revision = replace(reconciled_study.revision, number=same.revision) if same else reconciled_study.revision
        earlier = self._list_earlier_deliveries(study, reconciled_study)
        served = {delivery.destination for delivery in earlier if same and delivery.report_id == same.id}
        recipients = [
            destination
            for destination in self._destinations
            if destination.name not in served and _is_recipient(destination, study, reconciled_study, earlier)
        ]

        with self._data_directory.create_temporary_directory() as directory:
            draft = RevisionDraft(revision, self._data_directory, directory, bool(same), reconciled_study.is_misfiled)
            if is_due or (same and study.is_reprocessed):
                draft.write_all(
                    [destination for destination in self._destinations if destination.name in served],
                    study.is_retrieved,
                )
            pending = []
            for destination in recipients if is_due or same else ():
                pending += draft.prepare_deliveries(
                    destination, plan_withdrawals(reconciled_study, destination, earlier)
                )
            with self._database.write() as session:
                current = session.get_one(Study, study.id)
                if (current.state, current.version) != (StudyState.REPORTING, study.version):
                    return
                outcomes.record_reconciliation_statuses(session, current, reconciled_study)
                _record_withdrawals(session, draft.withdrawals)
                if is_due:
                    self._add_report(session, current, reconciled_study, draft, pending)
                    outcomes.revise_former_studies(session, current)
                else:
                    self._reuse_report(session, current, same, draft, pending)
                self._conclude(session, current, reconciled_study, is_sent=bool(served or recipients))
        if study.is_retrieved:
            retention.delete_retrieved(self._database, self._data_directory, study.id)

    def _load(self, study_id: int) -> Study:
        reports = selectinload(Study.reports).options(undefer(Report.result), joinedload(Report.study))
        parts = [selectinload(Study.instances).undefer(Instance.reading), reports]
        with self._database.read() as session:
            return session.get_one(Study, study_id, options=parts)

    def _reconcile_study(self, study: Study) -> ReconciledStudy:
        instances = [
            instance for instance in study.instances if instance.reconciliation_status != ReconciliationStatus.TOO_OLD
        ]
        instances.sort(key=lambda instance: (instance.arrival_sequence, instance.id))
        for instance in instances:
            if digest := compute_missing_digest(instance, self._data_directory):
                instance.pixel_digest = digest
                with self._database.write() as session:
                    session.execute(update(Instance).filter_by(id=instance.id).values(pixel_digest=digest))
        reported = index.load_reported_images(self._data_directory, study)
        with self._database.read() as session:
            moved_ids = find_moved_instance_ids(session, study.id)
        copies = {}
        unusable_files = []
        for instance in instances:
            is_moved = instance.id in moved_ids
            try:
                copies[instance] = load_copy(instance, self._data_directory, self._reader.identity, reported, is_moved)
            except CorruptFileError:
                if not instance.refusal:
                    raise
                unusable_files.append(instance.refusal)  # its header ends before its Study Instance UID
        return ReconciledStudy(copies, self._reader, len(study.reports) + 1, unusable_files)

    def _read_with_present_model(self, study: Study, reconciled_study: ReconciledStudy) -> bool:
        """If a new image has arrived, rereads those that another model read. Returns whether any was reread."""
        model = self._reader.identity.fingerprint
        has_new_image = any(instance.model_checksum == model for instance in reconciled_study.current)
        if study.reports and not has_new_image:
            return False
        stale = [
            instance
            for instance in reconciled_study.current
            if instance.reading and instance.model_checksum != model and not instance.deleted_at
        ]
        for instance in stale:
            self._images.read(instance)
        renewed = select(Instance.id).where(
            Instance.id.in_([instance.id for instance in stale]), Instance.model_checksum == model
        )
        with self._database.read() as session:
            return session.scalar(renewed) is not None

    def _list_earlier_deliveries(self, study: Study, reconciled_study: ReconciledStudy) -> Sequence[Delivery]:
        """Returns the uncancelled deliveries for the current and former patients, earliest first."""
        deliveries = select(Delivery).filter_by(is_cancelled=False).join(Report).where(Report.study_id == study.id)
        ordered = deliveries.options(contains_eager(Delivery.report)).order_by(Report.revision, Delivery.id)
        patients = {reconciled_study.patient, *reconciled_study.reconciliation.former_patients}
        with self._database.read() as session:
            return [
                delivery
                for delivery in session.scalars(ordered)
                if reconciled_study.get_patient(delivery.report) in patients
            ]

    def _add_report(
        self,
        session: Session,
        study: Study,
        reconciled_study: ReconciledStudy,
        draft: RevisionDraft,
        pending: list[Delivery],
    ) -> None:
        revision = reconciled_study.revision
        reading = revision.reading
        report = Report(
            study=study,
            revision=revision.number,
            patient_id=sanitize_text(reconciled_study.identity.patient.patient_id),
            fingerprint=revision.fingerprint,
            result=dump_result(reading),
            is_withdrawal=not revision.images,
            created_at=time.time(),
        )
        # A paused worker loses the writer lock unawares. The insert proves that it still held the lock, and that the
        # revision is not committed, so whatever directory existed before it is from an aborted transaction.
        with self._data_directory.empty_on_success(draft.target):
            session.add(report)
            session.flush()
        index.describe_study(study, revision.patient_header)
        index.copy_conclusion(study, revision)
        audit.record(
            session,
            Event.REPORTED,
            Outcome.FAILURE if reading.unread and not reading.read else Outcome.SUCCESS,
            study=study.uid,
            revision=revision.number,
            summary=format_study_status(reading),
            unread={image.sop_instance_uid: image.reason for image in reading.unread} or None,
            marks=study.marks,
            destinations=_create_deliveries(session, study, report, pending),
            silent=study.is_silent or None,
            model=reading.model.checksum,
        )
        # Fails if another worker has committed this revision meanwhile.
        self._data_directory.commit_file(draft.directory, draft.target)
        logger.info("Study %d: made revision %d of its report.", study.id, revision.number)

    def _reuse_report(
        self, session: Session, study: Study, report: Report | None, draft: RevisionDraft, pending: list[Delivery]
    ) -> None:
        if report is None:
            audit.record(session, Event.REPORTED, Outcome.SKIPPED, study=study.uid, reason="The study has no image.")
            return
        for file in draft.directory.iterdir():
            self._data_directory.add_file(file, draft.target / file.name)
        for delivery in session.scalars(select(Delivery).filter_by(report_id=report.id)).all():
            if delivery.file in draft.written:  # it was rebuilt
                delivery.sop_instance_uid = draft.written[delivery.file]
                if delivery.is_pending:
                    delivery.is_abandoned = False
                    work.request_delivery(session, study, delivery.destination)
        names = _create_deliveries(session, study, report, pending)
        reason = "Nothing has changed since the last report."
        audit.record(
            session, Event.REPORTED, Outcome.SKIPPED, study=study.uid, reason=reason, destinations=names or None
        )

    def _conclude(self, session: Session, study: Study, reconciled_study: ReconciledStudy, is_sent: bool) -> None:
        needs_destination = bool(reconciled_study.revision.images and study.reports and self._destinations)
        is_unrouted = needs_destination and not (is_sent or study.is_silent)
        if study.reports:
            study.reports[-1].basis = reconciled_study.basis
        apply_event(study, StudyEvent.FOUND_NO_DESTINATION if is_unrouted else _get_outcome(study, reconciled_study))
        if is_sent and reconciled_study.callers:  # a silent copy of a live study's image leaves it live
            study.is_silent = False
        study.is_complete = False
        study.is_reprocessed = False
        study.requested_destinations = None
        index.copy_image_scores(study, index.load_reported_images(self._data_directory, study))
        outcomes.record_former_patients(session, study, reconciled_study)
        outcomes.record_skipped(study, reconciled_study)
        if is_unrouted:
            outcomes.record_unrouted(session, study, reconciled_study.callers)


def _get_outcome(study: Study, reconciled_study: ReconciledStudy) -> StudyEvent:
    if study.stage == FailureStage.TOO_OLD and not study.reports:  # only a non-image object was accepted
        return StudyEvent.LEFT_OUT
    if reconciled_study.has_rejections and not reconciled_study.revision.images:
        return StudyEvent.WITHDRAWN
    return StudyEvent.REPORTED


def _is_recipient(
    destination: Destination, study: Study, reconciled_study: ReconciledStudy, earlier: Sequence[Delivery]
) -> bool:
    """A destination that has an earlier revision gets the next, even from a silent caller, or it keeps a wrong one.

    A retrieval sends nothing.
    """
    if destination.name in (study.requested_destinations or ()):
        return True
    has_earlier = any(delivery.destination == destination.name for delivery in earlier)
    if study.is_silent:
        return has_earlier and not max(study.instances, key=lambda instance: instance.arrival_sequence).is_retrieved
    return has_earlier or (
        bool(reconciled_study.revision.images) and destination.accepts_callers(reconciled_study.callers)
    )


def _record_withdrawals(session: Session, withdrawals: Sequence[tuple[str, Withdrawal]]) -> None:
    """Links each withdrawn delivery to the UID that withdraws it. A misfiled one that is pending is never sent."""
    for uid, withdrawal in withdrawals:
        for seen in withdrawal.deliveries:
            delivery = session.get_one(Delivery, seen.id)
            delivery.withdrawn_by = uid
            if delivery.is_pending and withdrawal.reason is WithdrawalReason.MISFILED:
                delivery.cancel()


def _create_deliveries(session: Session, study: Study, report: Report, deliveries: list[Delivery]) -> list[str]:
    """Stores and enqueues `deliveries`, and returns the names of their destinations."""
    for delivery in deliveries:
        delivery.report_id = report.id
        session.add(delivery)
    names = list(dict.fromkeys(delivery.destination for delivery in deliveries))
    for name in names:
        work.request_delivery(session, study, name)
    return names


def record_failure(session: Session, job: Job, reason: str | None, is_abandoned: bool) -> None:
    """Lists the study of `job` as failed with `reason`."""
    study = session.get_one(Study, job.subject_id)
    if study.state != StudyState.REPORTING:
        return
    study.set_failure(FailureStage.REPORT, str(reason))
    audit.record(
        session, Event.REPORTED, Outcome.FAILURE, study=study.uid, reason=reason, given_up=is_abandoned or None
    )
    if is_abandoned:
        apply_event(study, StudyEvent.ABANDONED)
        logger.error("Study %d has failed, and waits for `cadnode retry`. %s", study.id, reason)
