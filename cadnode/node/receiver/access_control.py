"""Decides who may connect, and who may use the Storage Commitment context."""

import time
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from cadnode.settings import Destination, ReceiverSettings
from cadnode.store.audit import Event
from cadnode.store.database import Database
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.tables.deliveries import Commitment

_MAX_COMMITMENT_AGE_SECONDS = 2 * 86400  # twice the largest commitment_seconds, after which a request is repeated


class AccessControl:
    """Accepts or rejects callers by address and AE title."""

    def __init__(self, settings: ReceiverSettings, destinations: Sequence[Destination], database: Database) -> None:
        self._settings = settings
        self._database = database
        self._committing_ae_titles = {
            destination.ae_title for destination in destinations if destination.storage_commitment
        }

    def get_rejection_reason(self, address: str, connection_count: int) -> str | None:
        """Returns why a connection from `address` is closed before any read, or None if it is accepted."""
        callers = self._settings.callers
        if callers and not any(caller.matches_address(address) for caller in callers):
            return "Its address is not in receiver.callers."
        if connection_count >= 2 * self._settings.max_associations:  # below this, a caller is told the reason
            return "The number of open connections is twice receiver.max_associations."
        return None

    def is_caller_allowed(self, ae_title: str, address: str) -> bool:
        """Returns whether the settings allow this AE title at this address."""
        callers = self._settings.callers
        return not callers or any(caller.ae_title == ae_title and caller.matches_address(address) for caller in callers)

    def is_commitment_scp(self, ae_title: str, proposes_storage: bool) -> bool:
        """Returns whether a caller that does not select the SCP role alone is likely to send a commitment result.

        Some archives omit the role selection that PS3.4 J.3.3 requires, and some call under a second AE title.
        """
        is_destination = ae_title in self._committing_ae_titles
        if is_destination and not proposes_storage:
            return True
        if proposes_storage and not is_destination:
            return False
        is_recent = Commitment.requested_at > time.time() - _MAX_COMMITMENT_AGE_SECONDS
        outstanding_requests = select(Commitment).filter_by(answered_at=None).where(is_recent)
        receipts = select(AuditEvent).filter_by(ae_title=ae_title, event=Event.RECEIVED)
        try:
            with self._database.read() as session:
                is_modality = not is_destination and session.scalar(select(receipts.exists()))
                return not is_modality and bool(session.scalar(select(outstanding_requests.exists())))
        except DBAPIError:  # no result could be recorded
            return False
