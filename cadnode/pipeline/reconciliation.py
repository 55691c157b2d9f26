"""Decides which of a study's objects a report covers, and for which patient.

A report covers the current images of one patient, and carries her latest identity:

1. An image that a rejection note names is excluded, whichever of the two came first.
2. A later copy of the same pixels replaces the earlier one. So corrections of patient, side, view or window follow.
3. A copy that could not be read never replaces one that was, unless it names another patient.
4. Different pixels under one SOP Instance UID are a failure, since it is unknown which of them the PACS shows.
5. Of several patients, the report is for the one with most images, but never for one whose images were moved away.
6. A copy that restores a corrected identity replaces nothing, until all images have come again with that identity.
7. The report has the accession number of the first image, or of its correction. A later image does not change it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from cadnode.findings.readings import ImageReading, ReconciliationStatus, Status
from cadnode.intake.eligibility import is_for_processing, is_screen_capture
from cadnode.intake.rejection import get_rejected_uids, get_rejection_reason
from cadnode.pipeline.copies import ReceivedInstance, assign_image_keys, assign_patients
from cadnode.pipeline.image import build_unread_reading
from cadnode.pipeline.stale_copies import find_stale_copies

_UID_CONFLICT_SUFFIX = "arrived under its SOP Instance UID. All copies are kept. Send the right one under a new UID."
_OTHER_PATIENT_REASON = "Its Patient ID differs from that of the study's other images. Correct it at the unit."
_OTHER_IDENTITY_REASON = (
    "Its Issuer of Patient ID, or its name and birth date, differ from those of the study's other images. "
    "Correct it at the unit."
)
MOVED_REASON = "It came again in another study, for another patient."

_Patients = dict[ReceivedInstance, int]


@dataclass(frozen=True)
class Reconciliation:
    """The result of `reconcile`. All fields but `copies` refer to its input objects."""

    copies: list[ReceivedInstance]  # in the order given, each image with its standing
    latest: ReceivedInstance  # whose identity the report carries
    patients: _Patients  # equal for the copies of one patient
    former_patients: set[int]  # those whose earlier results no longer hold
    stale: set[ReceivedInstance]  # ignored by rule 6, and not followed by another copy


def reconcile(copies: Sequence[ReceivedInstance]) -> Reconciliation:
    """Applies the module's rules to `copies`, the objects of one study in order of arrival."""
    patients = assign_patients(copies)
    stale = find_stale_copies(copies)
    images = [copy for copy in copies if copy.image.is_image and copy not in stale.ignored]
    rejections = dict.fromkeys((copy for copy in images if copy.is_moved), MOVED_REASON) | _find_rejections(copies)
    successors = _find_successors(
        images, patients
    )  # the rejection of a corrected copy does not bring the wrong one back
    current = [copy for copy in images if copy not in successors and copy not in rejections]
    patient = _select_patient(images, current, successors, patients)
    conflicts = _find_uid_conflicts(current, patients)
    patient_copies = [copy for copy in current if patients[copy] == patient]
    has_no_mammogram_left = bool(rejections) and not any(copy.image.is_mammogram for copy in patient_copies)
    read = [copy for copy in patient_copies if copy.image.assessment]
    unreplaced = [copy for copy in images if copy not in successors]
    latest = _select_identity(read or patient_copies, images) if patient_copies else (unreplaced or copies)[-1]

    def reconcile_image(copy: ReceivedInstance) -> ImageReading:
        if copy in rejections:
            return replace(
                build_unread_reading(copy.header, Status.SKIPPED, rejections[copy]),
                standing=ReconciliationStatus.REJECTED,
            )
        if copy in successors or copy in stale.ignored:
            return replace(copy.image, standing=ReconciliationStatus.SUPERSEDED)
        if copy.image.is_image and patients[copy] != patient and not _is_capture_for(copy, latest):
            has_same_id = copy.patient.patient_id == latest.patient.patient_id
            reason = conflicts.get(copy, _OTHER_IDENTITY_REASON if has_same_id else _OTHER_PATIENT_REASON)
            return replace(
                build_unread_reading(copy.header, Status.FAILED, reason), standing=ReconciliationStatus.OTHER_PATIENT
            )
        if copy in conflicts:
            return build_unread_reading(copy.header, Status.FAILED, conflicts[copy])
        if has_no_mammogram_left:  # a remaining scanned form must not prevent the report's withdrawal
            return replace(copy.image, is_image=False)
        return copy.image

    former = {patients[copy] for copy in copies if copy.image.is_image} - {patients[copy] for copy in current}
    former |= {patients[earlier] for earlier, _ in _list_moves(images, successors, patients)}
    reconciled_copies = [replace(copy, image=reconcile_image(copy)) for copy in copies]
    return Reconciliation(reconciled_copies, latest, patients, former - {patients[latest]}, stale.not_resent)


def _find_rejections(copies: Sequence[ReceivedInstance]) -> dict[ReceivedInstance, str]:
    """Returns the reason, for each rejected image."""
    rejections = {}
    for index, note in enumerate(copies):
        reason = get_rejection_reason(note.header)
        if reason is None:
            continue
        # A later copy for another patient is the correction, which the note does not reject.
        later = [copy for copy in copies[index:] if _is_patient_compatible(note, copy)]
        images = [copy for copy in (*copies[:index], *later) if copy.image.is_image]
        uids = get_rejected_uids(note.header)
        referenced = [copy for copy in images if copy.image.sop_instance_uid in uids]
        for copy in referenced + _find_for_processing_sources(referenced, images):
            rejections[copy] = f"It was rejected {reason}."
    return rejections


def _is_patient_compatible(incomplete: ReceivedInstance, other: ReceivedInstance) -> bool:
    """Returns whether `incomplete`, a note or a corrupt copy that may lack attributes, does not contradict `other`."""
    patient = incomplete.patient
    return not patient.patient_id or other.patient.matches(
        replace(patient, issuer=patient.issuer or other.patient.issuer)
    )


def _is_capture_for(copy: ReceivedInstance, latest: ReceivedInstance) -> bool:
    """Returns whether `copy` is a screen capture for the patient of `latest`. Either may lack the issuer."""
    is_same_patient = _is_patient_compatible(copy, latest) or copy.patient.matches(
        replace(latest.patient, issuer=latest.patient.issuer or copy.patient.issuer)
    )
    return is_same_patient and bool(latest.image.assessment) and is_screen_capture(copy.header)


def _find_for_processing_sources(
    shown: list[ReceivedInstance], images: list[ReceivedInstance]
) -> list[ReceivedInstance]:
    uids = {uid for copy in shown for uid in copy.header.source_instance_uids}
    return [copy for copy in images if copy.image.sop_instance_uid in uids and is_for_processing(copy.header)]


def _find_successors(images: list[ReceivedInstance], patients: _Patients) -> dict[ReceivedInstance, ReceivedInstance]:
    """Returns the copy that replaces it, for each copy that is superseded."""
    successors = {}
    for group in _group_by(images, lambda copy: copy.image.sop_instance_uid):
        unsuperseded: list[ReceivedInstance] = []
        for later in group:
            read_copies = [copy for copy in unsuperseded if copy.image.assessment]
            if read_copies and not later.image.assessment and _is_patient_compatible(later, read_copies[-1]):
                successors[later] = read_copies[-1]
                continue
            successors |= {
                earlier: later for earlier in unsuperseded if _is_same_uid_replacement(later, earlier, patients)
            }
            unsuperseded = [copy for copy in (*unsuperseded, later) if copy not in successors]
    digested = [copy for copy in images if copy.image.pixel_digest]
    for group in _group_by(digested, lambda copy: copy.image.pixel_digest):
        for index, later in enumerate(group):
            successors |= {earlier: later for earlier in group[:index] if _is_correction(later, earlier)}
    return successors


def _is_same_uid_replacement(later: ReceivedInstance, earlier: ReceivedInstance, patients: _Patients) -> bool:
    if not earlier.image.assessment:
        return True
    if later.association is None and (patients[later], later.image.label) != (patients[earlier], earlier.image.label):
        return False  # of two files, either may be the correction
    if later.image.pixel_digest and earlier.image.pixel_digest:
        return later.image.pixel_digest == earlier.image.pixel_digest
    # One is corrupt, or was read before digests were stored and has been deleted since.
    return later.header.shape == earlier.header.shape


def _is_correction(later: ReceivedInstance, earlier: ReceivedInstance) -> bool:
    """Returns whether the same pixels were sent again to correct them, perhaps under a new UID."""
    return later.association != earlier.association and not later.has_same_attributes(earlier)


def _list_moves(
    images: list[ReceivedInstance], successors: dict[ReceivedInstance, ReceivedInstance], patients: _Patients
) -> list[tuple[ReceivedInstance, int]]:
    """Returns each copy that a later one of another patient replaced, with the index of that one in `images`."""
    indices = {copy: index for index, copy in enumerate(images)}
    return [
        (earlier, indices[later])
        for earlier, later in successors.items()
        if patients[later] != patients[earlier] and indices[later] > indices[earlier]
    ]


def _select_patient(
    images: list[ReceivedInstance],
    current: list[ReceivedInstance],
    successors: dict[ReceivedInstance, ReceivedInstance],
    patients: _Patients,
) -> int | None:
    """Applies rule 5. A patient ranks last if an image was moved from her after her last one came."""
    moves = _list_moves(images, successors, patients)

    def rank_patient(patient_images: list[ReceivedInstance]) -> tuple[bool, int, int]:
        last = patient_images[-1]
        last_index = images.index(last)
        is_former = any(patients[earlier] == patients[last] and index > last_index for earlier, index in moves)
        return not is_former, sum(1 for copy in patient_images if copy.image.assessment), last_index

    selected = max(_group_by(current, patients.get), key=rank_patient, default=None)
    return patients[selected[0]] if selected else None


def _select_identity(candidates: list[ReceivedInstance], images: list[ReceivedInstance]) -> ReceivedInstance:
    """Applies rule 7: returns the last of `candidates` that has the accession number of the first image."""
    keys = assign_image_keys(images)
    by_first_arrival = [keys[copy] for copy in sorted(images, key=lambda copy: copy.arrivals[:1])]
    first = min(candidates, key=lambda copy: (not copy.accession_number, by_first_arrival.index(keys[copy])))
    return [copy for copy in candidates if copy.accession_number == first.accession_number][-1]


def _find_uid_conflicts(current: list[ReceivedInstance], patients: _Patients) -> dict[ReceivedInstance, str]:
    """Returns the reason, for each copy that shares its UID with one that it does not replace."""
    conflicts: dict[ReceivedInstance, str] = {}
    for group in _group_by(current, lambda copy: copy.image.sop_instance_uid):
        if len({patients[copy] for copy in group}) > 1:
            conflicts |= dict.fromkeys(group, f"Different Patient IDs {_UID_CONFLICT_SUFFIX}")
        elif len({copy.image.pixel_digest for copy in group}) > 1:
            conflicts |= dict.fromkeys(group, f"Different pictures {_UID_CONFLICT_SUFFIX}")
        elif len(group) > 1:
            conflicts |= dict.fromkeys(group, f"Different sides or views {_UID_CONFLICT_SUFFIX}")
    return conflicts


def _group_by(
    copies: Iterable[ReceivedInstance], key: Callable[[ReceivedInstance], object]
) -> list[list[ReceivedInstance]]:
    groups = defaultdict(list)
    for copy in copies:
        groups[key(copy)].append(copy)
    return list(groups.values())
