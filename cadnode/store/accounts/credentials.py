"""Sessions, API tokens and one-time links. No secret is stored, only its hash."""

import hashlib
import secrets
import time
from enum import StrEnum

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from cadnode.store.tables.accounts import Credential, User


class CredentialKind(StrEnum):
    """The kinds of credential."""

    SESSION = "session"
    TOKEN = "token"
    LINK = "link"


LIFETIME_HOURS = {CredentialKind.SESSION: 12, CredentialKind.TOKEN: 365 * 24, CredentialKind.LINK: 24}


def issue_credential(session: Session, kind: CredentialKind, user_name: str | None, hours: float | None = None) -> str:
    """Creates a credential that expires after `hours`, and returns its secret. Only the hash is stored."""
    secret = secrets.token_urlsafe(32)
    expires_at = time.time() + 3600 * (hours or LIFETIME_HOURS[kind])
    session.execute(delete(Credential).where(Credential.expires_at < time.time()))
    session.add(Credential(sha256=hash_secret(secret), kind=kind, user_name=user_name, expires_at=expires_at))
    return secret


def revoke_credentials(session: Session, user_name: str | None, *kinds: CredentialKind) -> None:
    """Deletes the credentials of `user_name` that are of one of `kinds`."""
    session.execute(delete(Credential).filter_by(user_name=user_name).where(Credential.kind.in_(kinds)))


def find_credential(session: Session, kind: CredentialKind, secret: str) -> Credential | None:
    """Returns the unexpired credential of `kind` for `secret`, or None."""
    found = session.get(Credential, hash_secret(secret))
    is_valid = found and found.kind == kind and found.expires_at > time.time()
    return found if is_valid else None


def count_credentials(session: Session, user: User, kind: CredentialKind) -> int:
    """Counts the unexpired credentials of `kind` that `user` has."""
    count_query = select(func.count()).select_from(Credential).filter_by(user_name=user.name, kind=kind)
    return session.scalar(count_query.where(Credential.expires_at > time.time())) or 0


def hash_secret(secret: str) -> str:
    """Returns the hash under which a secret is stored."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
