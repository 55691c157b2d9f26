"""Authentication, CSRF checks and role-based authorization."""

import hmac
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import select
from sqlalchemy.orm import Session

from cadnode.options import UserRole
from cadnode.settings import Settings
from cadnode.store import accounts, audit
from cadnode.store.accounts import CredentialKind
from cadnode.store.audit import Event, Outcome
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.tables.accounts import User
from cadnode.store.tables.audit import AuditEvent
from cadnode.store.tables.studies import Study

SESSION_COOKIE = "cadnode_session"
STALE_PAGE_MESSAGE = "The page is out of date. Load it again."
_BEARER = HTTPBearer(auto_error=False, description="A token from `cadnode user token`.")
_LISTING_DEDUPLICATION_PERIOD = timedelta(hours=1)


@dataclass(frozen=True)
class Context:
    """The dependencies that all routes share."""

    settings: Settings
    database: Database
    data_directory: DataDirectory


@dataclass(frozen=True)
class Principal:
    """The authenticated user of a request."""

    name: str
    role: str
    address: str
    csrf_token: str
    is_refresh: bool  # an open page is updating itself

    def record_event(self, session: Session, event: Event, study: Study | None = None, **detail: Any) -> None:
        """Record `event` in the audit log under this user's name and address."""
        study_uid = study.uid if study else None
        audit.record(session, event, study=study_uid, user=self.name, address=self.address, **detail)

    def record_listing(self, database: Database, what: str, study_ids: list[int], **detail: Any) -> None:
        """Audit that `study_ids` were listed. An automatic refresh is audited only if it lists new studies."""
        if self.is_refresh and self._get_recently_listed_ids(database, what).issuperset(study_ids):
            return
        with database.write() as session:
            self.record_event(session, Event.SEARCHED, what=what, **detail, listed=study_ids)

    def _get_recently_listed_ids(self, database: Database, what: str) -> set[int]:
        since = audit.format_timestamp(datetime.now(UTC) - _LISTING_DEDUPLICATION_PERIOD)
        searches = select(AuditEvent.detail).filter_by(user_name=self.name, event=Event.SEARCHED)
        with database.read() as session:
            details = [json.loads(text) for text in session.scalars(searches.where(AuditEvent.time > since))]
        return {study_id for detail in details if detail["what"] == what for study_id in detail["listed"]}


def get_client_address(request: Request) -> str:
    """Returns the network address that a request came from."""
    return request.client.host if request.client else ""


def is_same_secret(provided: str, expected: str) -> bool:
    """Compares two secrets in constant time."""
    return hmac.compare_digest(accounts.hash_secret(provided), accounts.hash_secret(expected))


def get_study_or_404(session: Session, study_id: int) -> Study:
    """Returns a study, or answers 404."""
    if study := session.get(Study, study_id):
        return study
    raise HTTPException(404, "There is no such study.")


def _get_context(request: Request) -> Context:
    return request.app.state.context


def _find_user(database: Database, kind: CredentialKind, secret: str) -> User | None:
    with database.read() as session:
        credential = accounts.find_credential(session, kind, secret)
        return session.get(User, credential.user_name) if credential else None


async def _authenticate(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> Principal:
    kind = CredentialKind.TOKEN if bearer else CredentialKind.SESSION
    secret = bearer.credentials if bearer else request.cookies.get(SESSION_COOKIE, "")
    user = await run_in_threadpool(_find_user, _get_context(request).database, kind, secret)
    if not user:
        raise HTTPException(401, "Log in, or send an API token.")
    principal = Principal(
        name=user.name,
        role=user.role,
        address=get_client_address(request),
        csrf_token=accounts.hash_secret(f"csrf {secret}"),
        is_refresh="X-Refresh" in request.headers,
    )
    request.state.principal = principal
    if request.method != "GET" and not bearer:  # a browser also sends its cookie with cross-site requests
        provided = request.headers.get("X-CSRF-Token") or str((await request.form()).get("csrf_token", ""))
        if not is_same_secret(provided, principal.csrf_token):
            raise HTTPException(403, STALE_PAGE_MESSAGE)
    return principal


ConsoleContext = Annotated[Context, Depends(_get_context)]
AuthenticatedUser = Annotated[Principal, Depends(_authenticate)]


def _require_role(role: UserRole) -> Callable[..., Principal]:
    def check(request: Request, context: ConsoleContext, principal: AuthenticatedUser) -> Principal:
        if principal.role in (role, UserRole.ADMIN):
            return principal
        route = f"{request.method} {request.scope['route'].path}"
        with context.database.write() as session:
            principal.record_event(session, Event.VIEWED, outcome=Outcome.FAILURE, refused=route)
        raise HTTPException(403, f"This is not open to the role {principal.role}.")

    return check


StudyReader = Annotated[Principal, Depends(_require_role(UserRole.VIEWER))]
Auditor = Annotated[Principal, Depends(_require_role(UserRole.AUDITOR))]
Admin = Annotated[Principal, Depends(_require_role(UserRole.ADMIN))]
RowId = Annotated[int, Path(ge=1, lt=2**31)]
