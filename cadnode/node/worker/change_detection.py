"""Decides whether a study has changed since its last report. Nothing else decides that a new revision is due.

The present model and release build two results: one from the objects that the last report was made of, and one from
those of today. So an upgrade or another model alone changes nothing.
"""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from cadnode.errors import UnreadableImageError
from cadnode.findings.mammogram import Mammogram
from cadnode.findings.readings import ReconciliationStatus
from cadnode.intake.decoding import read_stored_pixels
from cadnode.intake.load import load_mammogram
from cadnode.node.worker.reconciled_study import ReconciledStudy
from cadnode.pipeline.copies import ReceivedInstance
from cadnode.pipeline.study import build_revision
from cadnode.results.revision import Revision
from cadnode.store.tables.studies import Report

_BEFORE_UPGRADE = 0  # the arrival of what the last report of release 0.2.0 was made from


def has_changed(reconciled_study: ReconciledStudy, report: Report, is_reprocessed: bool) -> bool:
    """Returns whether `reconciled_study` differs from `report`.

    With `is_reprocessed`, a difference due to the model counts.
    """
    fingerprint = reconciled_study.revision.fingerprint
    if report.fingerprint == fingerprint or (report.is_withdrawal and not reconciled_study.revision.images):
        return False
    basis = None if is_reprocessed else report.basis or _infer_basis(reconciled_study)
    rebuilt = _rebuild_revision(reconciled_study, basis) if basis else None
    return rebuilt is None or rebuilt.fingerprint != fingerprint


def _rebuild_revision(reconciled_study: ReconciledStudy, basis: dict[str, Any]) -> Revision | None:
    """Returns the result of the objects in `basis`, or None if one of them has no equivalent among today's."""
    stored = {instance.id: copy for instance, copy in reconciled_study.stored_copies.items()}
    current = {copy.image.sop_instance_uid: copy for copy in reconciled_study.current.values()}
    copies = []
    for uid, (instance_id, status) in basis["images"].items():
        earlier, later = stored[instance_id], current.pop(uid, None)
        if later is None or later.image.status != status or not _is_reading_equivalent(earlier, later):
            return None
        copies.append(replace(earlier, image=later.image))
    covered_uids = {image.sop_instance_uid for image in reconciled_study.revision.images}
    copies += [copy for uid, copy in current.items() if uid not in covered_uids]  # companions depend on each other
    for instance_id in basis.get("other_patient_images", ()):
        copy = stored[instance_id]
        copies.append(replace(copy, image=replace(copy.image, standing=ReconciliationStatus.OTHER_PATIENT)))
    # A description that results merely copy, and that a PACS often coerces, is no change.
    identity = stored[basis["identity"]]
    header = (
        reconciled_study.identity.header if identity.identity == reconciled_study.identity.identity else identity.header
    )
    return build_revision(copies, header, reconciled_study.reader, unusable_files=basis.get("unusable_files", ()))


def _is_reading_equivalent(earlier: ReceivedInstance, later: ReceivedInstance) -> bool:
    """Returns whether one model reads both copies alike, though different models may have read them."""
    if later.image.assessment is None:
        return earlier.image.label == later.image.label
    if earlier.image == later.image:
        return True
    if earlier.image.pixel_digest not in (None, later.image.pixel_digest):
        return False
    try:
        pixels = read_stored_pixels(later.header.path)  # retention may have deleted the earlier copy's
        headers = (replace(copy.header, read_pixels=pixels.copy) for copy in (earlier, later))
        first, second = (load_mammogram(header, synthetic_2d=True) for header in headers)
    except UnreadableImageError:
        return False
    return all(np.array_equal(getattr(first, field.name), getattr(second, field.name)) for field in fields(Mammogram))


def _infer_basis(reconciled_study: ReconciledStudy) -> dict[str, Any] | None:
    """Returns the basis of a report by release 0.2.0, which stored none."""
    earlier = {
        instance: copy
        for instance, copy in reconciled_study.stored_copies.items()
        if instance.arrival_sequence == _BEFORE_UPGRADE
    }
    if not earlier:
        return None
    then = ReconciledStudy(earlier, reconciled_study.reader, number=1)
    # That release followed no correction or rejection, so its report of such a study is due to be replaced.
    current = {copy.image.sop_instance_uid: copy for copy in then.current.values()}
    for instance, copy in earlier.items():
        if instance.reconciliation_status == ReconciliationStatus.CURRENT and copy.image.assessment:
            successor = current.get(instance.sop_instance_uid)
            if successor is None or not successor.has_same_attributes(copy):
                return None
    return then.basis
