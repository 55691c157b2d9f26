"""A study's stored objects after reconciliation."""

from collections.abc import Mapping, Sequence
from typing import Any

from cadnode.findings.readings import ReconciliationStatus
from cadnode.intake.rejection import is_wrong_worklist_entry
from cadnode.pipeline.copies import ReceivedInstance
from cadnode.pipeline.reconciliation import MOVED_REASON, reconcile
from cadnode.pipeline.study import build_revision
from cadnode.reader.protocol import ReaderProtocol
from cadnode.store.tables.studies import Instance, Report
from cadnode.store.text_normalization import sanitize_text


class ReconciledStudy:
    """The revision that a study's objects call for, and the reconciliation status of each."""

    def __init__(
        self,
        copies: Mapping[Instance, ReceivedInstance],
        reader: ReaderProtocol,
        number: int,
        unusable_files: Sequence[str] = (),
    ) -> None:
        """`copies` are in the order of their arrival."""
        self.reader = reader
        self.stored_copies = copies
        self.reconciliation = reconcile(list(copies.values()))
        self.copies = dict(zip(copies, self.reconciliation.copies, strict=True))
        self.identity = self.reconciliation.latest
        self.patient = self.reconciliation.patients[self.identity]
        self.revision = build_revision(self.reconciliation.copies, self.identity.header, reader, number, unusable_files)

    @property
    def current(self) -> dict[Instance, ReceivedInstance]:
        """The images that a report covers or names as companions."""
        images = {instance: copy for instance, copy in self.copies.items() if copy.image.is_image}
        return {
            instance: copy for instance, copy in images.items() if copy.image.standing is ReconciliationStatus.CURRENT
        }

    @property
    def callers(self) -> set[str]:
        """The live AE titles that sent the images. A correction by the PACS goes where the modality's results do."""
        callers: set[str] = set()
        for instance, copy in self.copies.items():
            if copy.header.is_image and copy.image.standing is not ReconciliationStatus.OTHER_PATIENT:
                callers |= instance.live_callers
        return callers

    @property
    def has_rejections(self) -> bool:
        """Whether a rejection note names any of the images."""
        return any(copy.image.standing is ReconciliationStatus.REJECTED for copy in self.copies.values())

    @property
    def drops_rejected_image(self) -> bool:
        """Whether the last report covers an image that is rejected now."""
        rejected = (
            instance for instance, copy in self.copies.items() if copy.image.standing is ReconciliationStatus.REJECTED
        )
        return any(instance.reconciliation_status == ReconciliationStatus.CURRENT for instance in rejected)

    @property
    def has_moved_images(self) -> bool:
        """Whether images have left for another patient's study, and no note has rejected them here."""
        return any(copy.image.reason == MOVED_REASON for copy in self.copies.values())

    @property
    def is_misfiled(self) -> bool:
        """Whether no image is left because the exam is another patient's or another order's."""
        has_note = any(is_wrong_worklist_entry(copy.header) for copy in self.copies.values())
        return not self.revision.images and (has_note or self.has_moved_images)

    @property
    def basis(self) -> dict[str, Any]:
        """The objects that the revision is made of, by the ids of their rows."""
        covered = {image.sop_instance_uid: image.status for image in self.revision.images}
        images = {copy.image.sop_instance_uid: instance.id for instance, copy in self.current.items()}
        [identity] = (instance for instance, copy in self.stored_copies.items() if copy is self.identity)
        return {
            "identity": identity.id,
            "images": {uid: [images[uid], status] for uid, status in covered.items()},
            "other_patient_images": [
                instance.id
                for instance, copy in self.copies.items()
                if copy.image.standing is ReconciliationStatus.OTHER_PATIENT
            ],
            "unusable_files": list(self.revision.reading.unusable_files),
        }

    def is_stale(self, instance: Instance) -> bool:
        """Returns whether `instance` would revert a correction of identity for only some of the images."""
        return self.stored_copies[instance] in self.reconciliation.stale

    def get_identity(self, report: Report) -> ReceivedInstance:
        """Returns the copy whose patient and order `report` carries."""
        for instance, copy in self.stored_copies.items():
            if report.basis:
                is_identity = instance.id == report.basis["identity"]
            else:  # up to release 0.2.0
                is_identity = sanitize_text(copy.patient.patient_id) == report.patient_id
            if is_identity:
                return copy
        return self.identity

    def get_patient(self, report: Report) -> int:
        """Returns the index of the patient of `report`, as in Reconciliation.patients."""
        return self.reconciliation.patients[self.get_identity(report)]

    def is_of_former_patient(self, report: Report) -> bool:
        """Returns whether `report` was made for a patient whose results no longer hold."""
        return self.get_patient(report) in self.reconciliation.former_patients
