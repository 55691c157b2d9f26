"""Rate-limits login attempts by user name and by client address."""

import time
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.orm import Session

from cadnode.store import audit
from cadnode.store.accounts.credentials import hash_secret
from cadnode.store.audit import Event, Outcome
from cadnode.store.tables.accounts import LoginAttempt, User
from cadnode.store.tables.audit import AuditEvent

MAX_ATTEMPTS_PER_NAME = 5
LOCK_MINUTES = 15
_MAX_ATTEMPTS_PER_ADDRESS = 30
_MAX_AUDITED_FAILURES_PER_MINUTE = 60  # logins are unauthenticated, and the log is append-only
_MINUTE = timedelta(minutes=1)


def normalize_user_name(name: str) -> str:
    """Returns `name` stripped and in lower case, as it is stored."""
    return name.strip().lower()


def count_attempt(session: Session, name: str, address: str) -> bool:
    """Records an attempt and returns True, unless `name` or `address` is locked."""
    session.execute(delete(LoginAttempt).where(~_is_recent_attempt()))
    address_attempt_count = session.scalar(select(func.count()).where(LoginAttempt.address == address)) or 0
    if is_name_locked(session, name) or address_attempt_count >= _MAX_ATTEMPTS_PER_ADDRESS:
        return False
    session.add(LoginAttempt(name_sha256=hash_secret(normalize_user_name(name)), address=address, made_at=time.time()))
    return True


def audit_locked_attempt(session: Session, user: User | None, address: str) -> None:
    """Audits a login attempt that was rejected by a lockout, unless the audit rate limit is reached."""
    since = audit.format_timestamp(datetime.now(UTC) - _MINUTE)
    failures = select(func.count()).select_from(AuditEvent).filter_by(event=Event.LOGIN, outcome=Outcome.FAILURE)
    failure_count = 1 + (session.scalar(failures.where(AuditEvent.time > since)) or 0)
    if failure_count > _MAX_AUDITED_FAILURES_PER_MINUTE:
        return
    reason = "It was tried during a lock."
    if failure_count == _MAX_AUDITED_FAILURES_PER_MINUTE:
        reason += f" Such attempts are not recorded past {_MAX_AUDITED_FAILURES_PER_MINUTE} failures a minute."
    user_name = user.name if user else None
    audit.record(session, Event.LOGIN, Outcome.FAILURE, user=user_name, address=address, reason=reason)


def is_name_locked(session: Session, name: str) -> bool:
    """Returns whether `name` has had MAX_ATTEMPTS_PER_NAME attempts within LOCK_MINUTES."""
    attempts = select(func.count()).where(
        LoginAttempt.name_sha256 == hash_secret(normalize_user_name(name)), _is_recent_attempt()
    )
    return (session.scalar(attempts) or 0) >= MAX_ATTEMPTS_PER_NAME


def clear_login_attempts(session: Session, user_name: str) -> None:
    """Deletes the recorded attempts for `user_name`, which ends its lockout."""
    session.execute(delete(LoginAttempt).filter_by(name_sha256=hash_secret(user_name)))


def _is_recent_attempt() -> ColumnElement[bool]:
    return LoginAttempt.made_at > time.time() - 60 * LOCK_MINUTES
