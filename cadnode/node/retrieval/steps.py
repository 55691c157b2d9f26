"""Runs a retrieval in short, idempotent steps: a few searches, or one exam."""

import logging
import time
from contextlib import AbstractContextManager
from datetime import date, datetime
from functools import partial
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from cadnode.findings.readings import Status
from cadnode.node.queue.retries import Retry
from cadnode.node.receiver.ingest import ReceivedObject, ingest_object
from cadnode.node.retrieval import dicomweb, dimse, stored_exams
from cadnode.node.retrieval.archive import ObjectSink, QueryRetrieveClient, RequestFailedError, StoreCallback
from cadnode.node.retrieval.fetching import FetchResult, fetch
from cadnode.node.retrieval.search import SearchResult, find_accession_number, find_day, require_searchable
from cadnode.node.retrieval.selection import Selection, select_images
from cadnode.node.retrieval.throttling import Delay, get_fetch_delay, get_search_delay
from cadnode.node.sender.send_result import PeerUnavailableError
from cadnode.settings import Settings
from cadnode.settings.sources import Source
from cadnode.store import audit
from cadnode.store.audit import Event, Outcome
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.jobs import Job
from cadnode.store.tables.retrieval import ExamState, Retrieval, RetrievalExam, RetrievalSearch
from cadnode.store.tables.studies import Instance, Study, StudyState
from cadnode.store.text_normalization import sanitize_text

logger = logging.getLogger(__name__)

_SEARCHES_PER_STEP = 20
_RETRY_SECONDS = (3, 20)  # before the second and the third try of an exam or a search
_OUTAGE_SECONDS = 10
_MAX_CONSECUTIVE_FAILURES = 10
_NO_DELAY = Delay(0)
_STALLED = Delay(300, "The source finds exams but sends none. Check that it may send to the node.", is_error=True)
_NO_SUCH_SOURCE = Delay(60, "The node was started without this source. Restart it.", is_error=True)
_NO_WORKER = Delay(2, "It waits for a worker, to compare its model with that of the stored readings.")
_SKIP_REASONS = {
    ExamState.NO_MAMMOGRAM: "It holds no 2D mammogram for presentation.",
    ExamState.OTHER_MODEL: "A modality sent it, and it keeps its reading by another model. Use `cadnode reprocess`.",
}
_OUTDATED_IMAGES = "The source no longer lists an image that another model has read."


def run_step(database: Database, settings: Settings, job: Job) -> Retry | None:
    """Runs the next step of a retrieval, and returns a Retry unless it has ended."""
    with database.read() as session:
        retrieval = session.get_one(Retrieval, job.subject_id)
    if retrieval.ended_at is not None:
        return None
    has_source = any(source.name == retrieval.source for source in settings.sources)
    try:
        delay = _Step(database, settings, retrieval).run() if has_source else _NO_SUCH_SOURCE
    except PeerUnavailableError as reason:
        delay = Delay(_OUTAGE_SECONDS, str(reason), is_error=True)
    except stored_exams.NoWorkerError:
        delay = _NO_WORKER
    if delay is None:
        return None
    _save_delay(database, retrieval, delay)
    return Retry(counts=False, delay_seconds=delay.seconds)


def record_failure(session: Session, job: Job, reason: str | None, is_abandoned: bool) -> None:
    """Stores an internal error in the retrieval, where its progress shows it."""
    advice = "Restart the node to go on." if is_abandoned else "It will be tried again."
    session.get_one(Retrieval, job.subject_id).error_message = f"{reason} {advice}"


def connect_to_source(
    settings: Settings, source: Source, store_object: StoreCallback
) -> AbstractContextManager[QueryRetrieveClient]:
    """Returns a client for the protocol of `source`. `store_object` gets each object from C-GET or WADO-RS."""
    sink = ObjectSink(DataDirectory(settings.data_dir), settings.receiver, store_object)
    return dicomweb.connect(source, sink) if source.url else dimse.connect(source, sink)


def _save_delay(database: Database, retrieval: Retrieval, delay: Delay) -> None:
    """Stores the reason for `delay` in `retrieval`, where its progress shows it."""
    error_message = delay.reason if delay.is_error else None
    waits_for = None if delay.is_error else delay.reason
    if (error_message, waits_for) == (retrieval.error_message, retrieval.waits_for):
        return
    with database.write() as session:
        stored = session.get_one(Retrieval, retrieval.id)
        if stored.ended_at is None:
            stored.error_message = error_message
            stored.waits_for = waits_for
    if error_message:
        logger.warning("Retrieval %d will be tried again. %s", retrieval.id, error_message)


class _Step:
    """The next few searches of a retrieval, or its next exam."""

    def __init__(self, database: Database, settings: Settings, retrieval: Retrieval) -> None:
        self._database = database
        self._settings = settings
        self._retrieval = retrieval
        self._source = settings.get_source(retrieval.source)

    def run(self) -> Delay | None:
        """Runs the step, and returns None if no work remains. Searches run first, so that progress has a total."""
        with self._database.read() as session:
            open_searches = select(RetrievalSearch).filter_by(retrieval_id=self._retrieval.id, is_done=False)
            searches = session.scalars(open_searches.order_by(RetrievalSearch.id).limit(_SEARCHES_PER_STEP)).all()
            exam = None if searches else self._get_next_exam(session)
            delay = get_search_delay(self._source, datetime.now())
            if exam and not delay:
                delay = get_fetch_delay(session, self._settings, self._source)
        if searches:
            return delay or self._search(list(searches))
        if exam:
            return delay or self._retrieve(exam)
        self._end()
        return None

    def _get_next_exam(self, session: Session) -> RetrievalExam | None:
        """Returns an exam whose next attempt is due, or else a new one, or else the one that is due soonest."""
        waiting = select(RetrievalExam).filter_by(retrieval_id=self._retrieval.id, state=ExamState.WAITING).limit(1)
        tried = session.scalar(waiting.where(RetrievalExam.retry_at.is_not(None)).order_by(RetrievalExam.retry_at))
        if tried and _get_retry_delay(tried) == 0:
            return tried
        return session.scalar(waiting.filter_by(retry_at=None).order_by(RetrievalExam.id)) or tried

    def _connect(self) -> AbstractContextManager[QueryRetrieveClient]:
        return connect_to_source(self._settings, self._source, self._store_object)

    def _end(self) -> None:
        with self._database.write() as session:
            retrieval = session.get_one(Retrieval, self._retrieval.id)
            retrieval.ended_at = time.time()
            retrieval.waits_for = None
            retrieval.error_message = None
        logger.info("Retrieval %d has fetched all that it can.", retrieval.id)

    def _search(self, searches: list[RetrievalSearch]) -> Delay:
        try:
            with self._connect() as archive:
                for search in searches:
                    if self._retrieval.since:
                        found = find_day(archive, date.fromisoformat(search.term))
                    else:
                        found = find_accession_number(archive, search.term)
                    self._save_found(search, found)
        except RequestFailedError as refusal:
            with self._connect() as archive:
                require_searchable(archive)  # if it fails every search, this one is not at fault
            return self._save_failed_search(search, str(refusal))
        return _NO_DELAY

    def _save_found(self, search: RetrievalSearch, found: SearchResult) -> None:
        with self._database.write() as session:
            for keys in found.studies:
                identity = {"retrieval_id": self._retrieval.id, "study_uid": sanitize_text(keys["StudyInstanceUID"])}
                if not session.scalar(select(RetrievalExam.id).filter_by(**identity)):
                    accession_number = sanitize_text(keys["AccessionNumber"])
                    study_date = "".join(filter(str.isdigit, keys["StudyDate"]))[:8]
                    session.add(RetrievalExam(**identity, accession_number=accession_number, study_date=study_date))
            stored = session.get_one(RetrievalSearch, search.id)
            stored.is_done = True
            if found.error_message:
                stored.error_message = found.error_message
            elif not (found.studies or self._retrieval.since):
                stored.is_not_found = True
                stored.error_message = "Not found."
            self._audit_search(session, stored, Outcome.SUCCESS, found=len(found.studies))

    def _save_failed_search(self, search: RetrievalSearch, error_message: str) -> Delay:
        with self._database.write() as session:
            stored = session.get_one(RetrievalSearch, search.id)
            stored.attempt_count += 1
            if stored.attempt_count <= len(_RETRY_SECONDS):
                return Delay(_RETRY_SECONDS[stored.attempt_count - 1], error_message)
            stored.is_done = True
            stored.error_message = error_message
            self._audit_search(session, stored, Outcome.FAILURE)
        return _NO_DELAY

    def _audit_search(
        self, session: Session, search: RetrievalSearch, outcome: Outcome, found: int | None = None
    ) -> None:
        audit.record(
            session,
            Event.SEARCHED,
            outcome,
            what="source",
            source=self._source.name,
            retrieval=self._retrieval.id,
            day=search.term if self._retrieval.since else None,  # an accession number would identify a patient
            found=found,
            reason=search.error_message,
        )

    def _retrieve(self, exam: RetrievalExam) -> Delay:
        wait = _get_retry_delay(exam)
        if wait:
            return Delay(wait, "An exam that did not come whole will be asked for again.")
        with self._database.read() as session:
            outdated = stored_exams.list_outdated_instances(session, self._settings.database, exam.study_uid)
            held_state = stored_exams.get_held_state(session, exam.study_uid, outdated)
        if held_state:
            return self._skip_exam(exam, held_state)
        with self._connect() as archive:
            is_by_accession_number = not self._retrieval.since
            selection = select_images(
                archive, exam.study_uid, is_by_accession_number, self._settings.reader.synthetic_2d
            )
            if not selection.parts:
                return self._skip_exam(exam, ExamState.NO_MAMMOGRAM)
            self._mark_started(exam)
            list_stored_uids = partial(self._list_stored_uids, exam.study_uid, selection, outdated)
            fetched = fetch(archive, selection, list_stored_uids)
        outdated_image_uids = {instance.sop_instance_uid for instance in outdated if instance.status == Status.READ}
        if not fetched.error_message and outdated_image_uids - list_stored_uids():
            fetched = FetchResult(fetched.objects, _OUTDATED_IMAGES)
        return self._save_fetched(exam, fetched)

    def _skip_exam(self, exam: RetrievalExam, state: ExamState) -> Delay:
        with self._database.write() as session:
            stored = session.get_one(RetrievalExam, exam.id)
            stored.state = state
            stored.error_message = _SKIP_REASONS.get(state)
            reason = stored.error_message or "The node has it already."
            self._audit_exam(session, stored, Outcome.SKIPPED, reason)
        return _NO_DELAY

    def _mark_started(self, exam: RetrievalExam) -> None:
        """Sets started_at of `exam`, after which its objects are received as silent."""
        with self._database.write() as session:
            session.get_one(Retrieval, self._retrieval.id).last_exam_at = time.time()
            session.get_one(RetrievalExam, exam.id).started_at = exam.started_at or time.time()

    def _save_fetched(self, exam: RetrievalExam, fetched: FetchResult) -> Delay:
        with self._database.write() as session:
            stored = session.get_one(RetrievalExam, exam.id)
            stored.attempt_count += 1
            stored.error_message = fetched.error_message
            if fetched.error_message and stored.attempt_count <= len(_RETRY_SECONDS):
                stored.retry_at = time.time() + _RETRY_SECONDS[stored.attempt_count - 1]
                return _NO_DELAY
            retrieval = session.get_one(Retrieval, self._retrieval.id)
            if fetched.objects:
                stored.state = ExamState.PARTIAL if fetched.error_message else ExamState.FETCHED
                collecting = update(Study).filter_by(uid=exam.study_uid, state=StudyState.COLLECTING)
                session.execute(collecting.values(is_complete=True))
                retrieval.failures_in_a_row = 0
            else:
                stored.state = ExamState.FAILED
                retrieval.failures_in_a_row += 1
            outcome = Outcome.FAILURE if fetched.error_message else Outcome.SUCCESS
            self._audit_exam(session, stored, outcome, objects=fetched.objects, reason=fetched.error_message)
            return _STALLED if retrieval.failures_in_a_row >= _MAX_CONSECUTIVE_FAILURES else _NO_DELAY

    def _audit_exam(
        self, session: Session, exam: RetrievalExam, outcome: Outcome, reason: str | None, objects: int | None = None
    ) -> None:
        audit.record(
            session,
            Event.RETRIEVED,
            outcome,
            study=exam.study_uid,
            source=self._source.name,
            retrieval=self._retrieval.id,
            objects=objects,
            reason=reason,
        )

    def _list_stored_uids(self, study_uid: str, selection: Selection, outdated: list[Instance]) -> set[str]:
        with self._database.read() as session:
            uids = stored_exams.list_stored_uids(session, study_uid, outdated)
            return uids | stored_exams.list_returned_results(session, selection.key_objects)

    def _store_object(self, path: Path, sha256: str, sop_instance_uid: str) -> None:
        received = ReceivedObject(
            path,
            sha256,
            sop_instance_uid,
            calling_ae_title=self._source.ae_title or self._source.name,
            association=f"retrieval-{self._retrieval.id}",
            is_silent=True,
            is_retrieved=True,
        )
        ingest_object(self._database, DataDirectory(self._settings.data_dir), received, self._settings.receiver)


def _get_retry_delay(exam: RetrievalExam) -> float:
    wait = (exam.retry_at or 0) - time.time()
    return wait if 0 < wait <= max(_RETRY_SECONDS) else 0  # a longer one is due to a clock that was set back
