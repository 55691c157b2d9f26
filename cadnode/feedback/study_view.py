"""A study's latest report, as the study page shows it and the export takes it."""

from collections import Counter
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from cadnode.feedback.image_view import ImageView, build_listed_image_view, build_read_image_view, read_header_or_empty
from cadnode.findings.readings import ReconciliationStatus, Status
from cadnode.findings.triage import TriageBand
from cadnode.intake.eligibility import is_mammogram, is_screen_capture
from cadnode.options import PointName
from cadnode.results.hanging import hang_images
from cadnode.store.data_directory import DataDirectory
from cadnode.store.studies.index import load_findings
from cadnode.store.tables.studies import Instance, Study, StudyState

# The keys of findings.json that a StudyView copies.
_COPIED_KEYS = (
    "summary",
    "birads",
    "density",
    "model_name",
    "model_checksum",
    "localizes",
    "operating_point",
    "missing_views",
    "triage",
    "triage_rank",
)
_FILES_LOST = "The report's files are missing or damaged. An administrator can reprocess the study."
_TOO_OLD = "It is older than receiver.max_study_age_days."
_NO_REPORT = "The study's report could not be made. An administrator can retry it."
_NOT_YET = "It is in no report yet."
_NO_CHANGE = "It came after the report, and needs no reading of its own."


class HangingSlotView(BaseModel):
    """One slot of the hanging."""

    side: str
    view: str
    image_id: int | None


class StudyView(BaseModel):
    """A study's latest report, and the images that it does not cover yet."""

    revision: int | None = None
    summary: str = "NOT READ: there is no report yet."
    birads: dict[str, int | None] = {}
    density: str | None = None
    missing_views: list[str] = []
    triage: TriageBand | None = None
    triage_rank: int | None = None
    model_name: str | None = None
    model_checksum: str | None = None
    localizes: bool = Field(True, description="False if the model gives scores without findings.")
    operating_point: PointName = PointName.DEFAULT
    images: list[ImageView] = []
    not_analysed: list[ImageView] = Field([], description="Companions of views that were read, and rejected images.")
    of_other_patients: int = Field(0, description="Images under the study's UID that the report does not cover.")
    hanging: list[HangingSlotView] = Field([], description="In pairs of right and left.")


def build_study_view(session: Session, data_directory: DataDirectory, study: Study) -> StudyView:
    """Read a study's latest stored report, and add the feedback and any images that have arrived since."""
    view = StudyView()
    listed: set[str] = set()
    if study.reports:
        revision = study.reports[-1].revision
        try:
            content = load_findings(data_directory, study.reports[-1])
        except (OSError, ValueError):
            view.summary = f"NOT READ. {_FILES_LOST}"
        else:
            view = _build_reported_view(session, data_directory, study, content)
            listed = {entry["sop_instance_uid"] for entry in content["images"]}
        view.revision = revision
    _add_unlisted(view, data_directory, study, listed)
    other_patient_uids = {
        instance.sop_instance_uid
        for instance in study.instances
        if instance.reconciliation_status == ReconciliationStatus.OTHER_PATIENT
    }
    view.of_other_patients = len(other_patient_uids)
    _assign_repeat_numbers(view.images)
    view.hanging = [
        HangingSlotView(side=slot.side, view=slot.view, image_id=slot.image.id if slot.image else None)
        for slot in hang_images(view.images)
    ]
    return view


def _build_reported_view(
    session: Session, data_directory: DataDirectory, study: Study, content: dict[str, Any]
) -> StudyView:
    view = StudyView(**{name: content[name] for name in _COPIED_KEYS})
    for entry in content["images"]:
        copies = _list_copies(study, entry["sop_instance_uid"])
        if entry["status"] == Status.READ:
            view.images.append(build_read_image_view(session, data_directory, entry, copies))
        elif entry["unread"] or entry["standing"] == ReconciliationStatus.TOO_OLD:
            view.images.append(build_listed_image_view(entry, copies[0]))
        elif entry["not_analysed"]:
            view.not_analysed.append(build_listed_image_view(entry, copies[0]))
    return view


def _assign_repeat_numbers(images: list[ImageView]) -> None:
    counts: Counter[str] = Counter()
    for image in images:
        counts[image.label] += 1
        image.repeat = counts[image.label]


def _list_copies(study: Study, sop_instance_uid: str) -> list[Instance]:
    """Return the copy of an image that the report covers, and then the other copies of its pixels."""
    same_uid = [instance for instance in study.instances if instance.sop_instance_uid == sop_instance_uid]
    current = max(same_uid, key=lambda copy: (copy.reconciliation_status == ReconciliationStatus.CURRENT, copy.id))
    remaining = [instance for instance in study.instances if instance is not current]
    return [current, *(candidate for candidate in remaining if _is_copy(candidate, current))]


def _is_copy(candidate: Instance, current: Instance) -> bool:
    has_same_uid = candidate.sop_instance_uid == current.sop_instance_uid
    if not (candidate.pixel_digest and current.pixel_digest):  # release 0.2.0 stored none
        return has_same_uid
    is_distinct_image = candidate.reconciliation_status == ReconciliationStatus.CURRENT and not has_same_uid
    return candidate.pixel_digest == current.pixel_digest and not is_distinct_image


def _add_unlisted(view: StudyView, data_directory: DataDirectory, study: Study, listed: set[str]) -> None:
    """Add the mammograms that findings.json does not list, mostly because they came later."""
    unlisted = {
        instance.sop_instance_uid: instance
        for instance in study.instances
        if instance.sop_instance_uid not in listed
        and instance.reconciliation_status in (None, ReconciliationStatus.CURRENT, ReconciliationStatus.TOO_OLD)
    }
    for uid, instance in unlisted.items():
        header = read_header_or_empty(data_directory, instance)
        if header.dataset and not (is_mammogram(header) or is_screen_capture(header)):  # a lost file may be either
            continue
        reason = _get_unlisted_reason(study, instance, is_report_available=bool(listed))
        image = ImageView(
            id=instance.id, sop_instance_uid=uid, laterality=header.laterality, view=header.view, reason=reason
        )
        if reason == _NO_CHANGE:
            view.not_analysed.append(image)
        else:
            view.images.append(image)


def _get_unlisted_reason(study: Study, instance: Instance, is_report_available: bool) -> str:
    if instance.refusal:
        return instance.refusal
    if instance.reconciliation_status == ReconciliationStatus.CURRENT:  # an unread image would have made a revision
        return _NO_CHANGE if is_report_available else _FILES_LOST
    if instance.reconciliation_status == ReconciliationStatus.TOO_OLD:
        return _TOO_OLD
    return _NO_REPORT if study.state == StudyState.FAILED else _NOT_YET
