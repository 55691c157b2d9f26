"""Adds, changes and removes the console's users. Every change is audited."""

import re
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.errors import CadnodeError
from cadnode.options import UserRole
from cadnode.store import audit
from cadnode.store.accounts.credentials import CredentialKind, count_credentials, issue_credential, revoke_credentials
from cadnode.store.accounts.locks import clear_login_attempts, is_name_locked, normalize_user_name
from cadnode.store.audit import Event, Outcome
from cadnode.store.tables.accounts import User
from cadnode.store.tables.audit import AuditEvent

_USER_NAME = re.compile(r"[^\W_][\w.@-]{0,63}")


@dataclass(frozen=True)
class Account:
    """A user's account state, for administrators."""

    name: str
    role: str
    has_password: bool
    has_link: bool  # an unexpired one-time link for setting the password
    is_locked: bool
    tokens: int
    last_login: str | None


def list_accounts(session: Session) -> list[Account]:
    """Returns every user, by name."""
    return [_build_account(session, user) for user in session.scalars(select(User).order_by(User.name))]


def has_users(session: Session) -> bool:
    """Returns whether the node has any user."""
    return session.scalar(select(User.name).limit(1)) is not None


def get_user_or_none(session: Session, name: str) -> User | None:
    """Returns the user of this name, in any letter case, if there is one."""
    name = normalize_user_name(name)
    return session.get(User, name) if _USER_NAME.fullmatch(name) else None


def find_user(session: Session, name: str) -> User:
    """Returns the user of this name, or raises CadnodeError."""
    if user := get_user_or_none(session, name):
        return user
    raise CadnodeError(f"There is no user {name}.")


def add_user(session: Session, name: str, role: UserRole, actor: str | None) -> User:
    """Adds a user without a password. `actor` is None for the first administrator."""
    name = normalize_user_name(name)
    if not _USER_NAME.fullmatch(name):
        raise CadnodeError("A user name has up to 64 letters, digits and the signs . _ @ -, and starts with no sign.")
    if session.get(User, name):
        raise CadnodeError(f"There is a user {name} already.")
    user = User(name=name, role=role)
    session.add(user)
    _audit_change(session, user, actor or name, "added")
    return user


def change_role(session: Session, user: User, role: UserRole, actor: str) -> None:
    """Sets the role of `user`. It applies to their sessions and tokens immediately."""
    if role != UserRole.ADMIN:
        _require_another_admin(session, user)
    user.role = role
    _audit_change(session, user, actor, "role changed")


def remove_user(session: Session, user: User, actor: str) -> None:
    """Removes a user, with their sessions, tokens and links."""
    _require_another_admin(session, user)
    session.delete(user)
    revoke_credentials(session, user.name, *CredentialKind)
    _audit_change(session, user, actor, "removed")


def set_password(session: Session, user: User, password_hash: str | None, actor: str) -> None:
    """Sets or clears the password of `user`, revokes their sessions and links, and ends a lockout."""
    user.password_hash = password_hash
    revoke_credentials(session, user.name, CredentialKind.SESSION, CredentialKind.LINK)
    clear_login_attempts(session, user.name)
    _audit_change(session, user, actor, "password set" if password_hash else "password to be chosen")


def reset_account(session: Session, user: User, password_hash: str | None, actor: str) -> None:
    """Sets the password of `user` to `password_hash`, and revokes all its sessions, links and tokens."""
    if count_credentials(session, user, CredentialKind.TOKEN):
        revoke_tokens(session, user, actor)
    set_password(session, user, password_hash, actor)


def issue_token(session: Session, user: User, days: int, actor: str) -> str:
    """Returns a new API token of `user` that expires after `days`."""
    _audit_change(session, user, actor, "token issued")
    return issue_credential(session, CredentialKind.TOKEN, user.name, 24 * days)


def revoke_tokens(session: Session, user: User, actor: str) -> None:
    """Revokes all API tokens of `user`."""
    revoke_credentials(session, user.name, CredentialKind.TOKEN)
    _audit_change(session, user, actor, "tokens revoked")


def issue_setup_link(session: Session) -> str | None:
    """Returns the secret of a link that creates the first administrator, or None if there are users."""
    return None if has_users(session) else issue_credential(session, CredentialKind.LINK, None)


def _audit_change(session: Session, user: User, actor: str, change: str) -> None:
    audit.record(session, Event.USER_CHANGED, user=actor, name=user.name, role=user.role, change=change)


def _build_account(session: Session, user: User) -> Account:
    logins = select(AuditEvent.time).filter_by(user_name=user.name, event=Event.LOGIN, outcome=Outcome.SUCCESS)
    return Account(
        name=user.name,
        role=user.role,
        has_password=user.password_hash is not None,
        has_link=count_credentials(session, user, CredentialKind.LINK) > 0,
        is_locked=is_name_locked(session, user.name),
        tokens=count_credentials(session, user, CredentialKind.TOKEN),
        last_login=session.scalar(logins.order_by(AuditEvent.time.desc()).limit(1)),
    )


def _require_another_admin(session: Session, user: User) -> None:
    """Raises CadnodeError if `user` is the last administrator, or the last one with a password."""
    if user.role != UserRole.ADMIN:
        return
    other_admins = select(User.name).filter_by(role=UserRole.ADMIN).where(User.name != user.name)
    if user.password_hash:
        other_admins = other_admins.where(User.password_hash.is_not(None))
    if not session.scalar(other_admins.limit(1)):
        raise CadnodeError(f"{user.name} is the last administrator. First make another, who has chosen a password.")
