"""Hashes and checks passwords."""

import secrets
import threading
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.store import audit
from cadnode.store.accounts.credentials import CredentialKind, issue_credential
from cadnode.store.accounts.locks import (
    LOCK_MINUTES,
    audit_locked_attempt,
    clear_login_attempts,
    count_attempt,
    is_name_locked,
)
from cadnode.store.accounts.users import get_user_or_none, set_password
from cadnode.store.audit import Event, Outcome
from cadnode.store.database import Database
from cadnode.store.tables.accounts import User

MIN_PASSWORD_LENGTH = 12
MAX_PASSWORD_LENGTH = 256
_HASHER = PasswordHasher()
_HASH_SEMAPHORE = threading.BoundedSemaphore(2)  # each takes 64 MB


class TooManyAttemptsError(CadnodeError):
    """A name or an address is locked."""


def hash_password(password: str) -> str:
    """Returns the Argon2id hash of `password`. Raises CadnodeError if its length is out of range."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise CadnodeError(f"A password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters.")
    with _HASH_SEMAPHORE:
        return _HASHER.hash(password)


def log_in(database: Database, name: str, password: str, address: str) -> str | None:
    """Returns the secret of a new session, or None if the name or the password is wrong."""
    checked_hash = _check_password(database, name, password, address)
    with database.write() as session:
        user = _authenticate_user(session, name, checked_hash, address)
        if not user:
            return None
        clear_login_attempts(session, user.name)
        audit.record(session, Event.LOGIN, user=user.name, address=address)
        return issue_credential(session, CredentialKind.SESSION, user.name)


def change_password(database: Database, name: str, current: str, password_hash: str, address: str) -> str:
    """Sets `password_hash` if `current` is the user's password, and returns the secret of a new session."""
    checked_hash = _check_password(database, name, current, address)
    with database.write() as session:
        user = _authenticate_user(session, name, checked_hash, address)
        if user:
            set_password(session, user, password_hash, user.name)
            return issue_credential(session, CredentialKind.SESSION, user.name)
    raise CadnodeError("The current password is wrong.")


def _check_password(database: Database, name: str, password: str, address: str) -> str | None:
    """Returns the stored hash if `password` matches. The attempt is recorded first, which limits parallel guesses."""
    with database.write() as session:
        user = get_user_or_none(session, name)
        is_allowed = count_attempt(session, name, address)
        if not is_allowed:
            audit_locked_attempt(session, user, address)
    if not is_allowed:
        raise TooManyAttemptsError(f"Too many attempts. Try again in {LOCK_MINUTES} minutes.")

    stored_hash = user.password_hash if user else None
    expected_hash = stored_hash or _get_dummy_hash()  # takes equally long for an unknown user
    try:
        with _HASH_SEMAPHORE:
            _HASHER.verify(expected_hash, password)
    except VerificationError:
        return None
    return stored_hash


def _authenticate_user(session: Session, name: str, checked_hash: str | None, address: str) -> User | None:
    """Returns the user if `checked_hash` is still their password hash, and otherwise audits the failure."""
    user = get_user_or_none(session, name)
    if user and checked_hash and user.password_hash == checked_hash:
        return user
    locked = is_name_locked(session, name) or None
    user_name = user.name if user else None  # a password is often typed as the name
    audit.record(session, Event.LOGIN, Outcome.FAILURE, user=user_name, address=address, locked=locked)
    return None


@cache
def _get_dummy_hash() -> str:
    return hash_password(secrets.token_hex())
