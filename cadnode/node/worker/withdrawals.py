"""Decides which earlier results a new revision withdraws at a destination, and why."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from cadnode.intake.header import Header
from cadnode.node.worker.reconciled_study import ReconciledStudy
from cadnode.settings import Destination
from cadnode.settings.destinations import Protocol
from cadnode.store.tables.deliveries import Delivery, WithdrawalReason


@dataclass(frozen=True)
class Withdrawal:
    """Results of one patient and order that one rejection note or HL7 message withdraws."""

    reason: WithdrawalReason
    deliveries: list[Delivery]
    identity_header: Header  # names the patient and the order under which they were filed


def plan_withdrawals(
    reconciled_study: ReconciledStudy, destination: Destination, earlier: Sequence[Delivery]
) -> list[Withdrawal]:
    """Returns the withdrawals at `destination`. `earlier` has the deliveries of the reported and former patients."""
    superseded = []
    misfiled = defaultdict(list)
    headers = {}
    for delivery in earlier:
        if delivery.destination != destination.name or delivery.withdrawal_reason or delivery.withdrawn_by:
            continue
        identity = reconciled_study.get_identity(delivery.report)
        patient = reconciled_study.get_patient(delivery.report)
        if patient == reconciled_study.patient and identity.accession_number in (
            "",
            reconciled_study.identity.accession_number,
        ):
            superseded.append(delivery)
        else:
            misfiled[patient, identity.accession_number].append(delivery)
            headers[patient, identity.accession_number] = identity.header
    withdrawals = [Withdrawal(WithdrawalReason.MISFILED, misfiled[key], header) for key, header in headers.items()]
    reason = _get_supersession_reason(reconciled_study, destination)
    if superseded and reason:
        withdrawals.append(Withdrawal(reason, superseded, reconciled_study.identity.header))
    if destination.protocol is Protocol.HL7:
        return withdrawals
    return [part for withdrawal in withdrawals for part in _split_by_revision(withdrawal)]


def _split_by_revision(withdrawal: Withdrawal) -> list[Withdrawal]:
    """Gives each revision its own note: dcm4chee refuses a whole note for one missing or already rejected object."""
    groups = groupby(withdrawal.deliveries, key=lambda delivery: delivery.report_id)
    return [replace(withdrawal, deliveries=list(deliveries)) for _, deliveries in groups]


def _get_supersession_reason(reconciled_study: ReconciledStudy, destination: Destination) -> WithdrawalReason | None:
    """Returns why the results of the same patient and order are withdrawn, or None if they are not."""
    if destination.protocol is Protocol.HL7:  # the revision's own message replaces them
        return None
    if reconciled_study.is_misfiled:
        return WithdrawalReason.MISFILED
    if reconciled_study.drops_rejected_image or not reconciled_study.revision.images:
        return WithdrawalReason.REJECTED
    return WithdrawalReason.SUPERSEDED if destination.reject_superseded else None
