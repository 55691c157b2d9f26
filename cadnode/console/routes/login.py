"""Logging in and out, and one-time links."""

import re
import secrets
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy.orm import Session

from cadnode.console.auth import (
    SESSION_COOKIE,
    STALE_PAGE_MESSAGE,
    AuthenticatedUser,
    ConsoleContext,
    get_client_address,
    is_same_secret,
)
from cadnode.console.rendering import render_page
from cadnode.errors import CadnodeError
from cadnode.options import UserRole
from cadnode.store import accounts, audit
from cadnode.store.accounts import CredentialKind
from cadnode.store.audit import Event
from cadnode.store.tables.accounts import Credential

router = APIRouter(include_in_schema=False)
_FORM_COOKIE = "cadnode_form"
# A page of this console, with its query and row. API paths are not valid redirect targets.
_LOCAL_PAGE_PATTERN = re.compile(r"(?!/api/|/log(in|out))(/[a-z0-9]+)+([?#][!-~]*)?")

Field = Annotated[str, Form()]


def redirect_to_login(request: Request) -> Response:
    """Redirect to the login page, which then returns to the requested page."""
    url = request.url.remove_query_params("export")  # back to the page, not to its download
    requested_url = f"{url.path}?{url.query}" if url.query else url.path
    if _LOCAL_PAGE_PATTERN.fullmatch(requested_url):
        return RedirectResponse(f"/login?{urlencode({'next': requested_url}, safe='/')}", 303)
    return RedirectResponse("/login", 303)


def start_browser_session(request: Request, context: ConsoleContext, secret: str, next_url: str) -> Response:
    """Set the session cookie to `secret`, and redirect to `next_url` if it is a page of this console."""
    response = RedirectResponse(next_url if _LOCAL_PAGE_PATTERN.fullmatch(next_url) else "/", 303)
    _set_cookie(request, context, response, SESSION_COOKIE, secret)
    return response


def hash_confirmed_password(password: str, again: str) -> str:
    """Hashes `password`. Raises CadnodeError unless `again` equals it."""
    if password != again:
        raise CadnodeError("The two passwords differ.")
    return accounts.hash_password(password)


def _verify_form_token(request: Request, csrf_token: Field = "") -> None:
    cookie_token = request.cookies.get(_FORM_COOKIE, "")
    if not (cookie_token and is_same_secret(csrf_token, cookie_token)):
        raise HTTPException(403, STALE_PAGE_MESSAGE)


@router.get("/")
def redirect_to_home(principal: AuthenticatedUser) -> Response:
    """Redirects to the home page of the user's role."""
    return RedirectResponse("/audit" if principal.role == UserRole.AUDITOR else "/studies", 303)


@router.get("/login")
def render_login_form(request: Request, context: ConsoleContext) -> Response:
    """Shows the login."""
    return _render_form(request, context, "login")


@router.post("/login", dependencies=[Depends(_verify_form_token)])
def log_in(request: Request, context: ConsoleContext, name: Field = "", password: Field = "") -> Response:
    """Begins a session, or shows the login again with the reason."""
    try:
        secret = accounts.log_in(context.database, name, password, get_client_address(request))
    except accounts.TooManyAttemptsError as error:
        return _render_form(request, context, "login", 429, error_message=str(error), name=name)
    if not secret:
        return _render_form(
            request, context, "login", 401, error_message="The name or the password is wrong.", name=name
        )
    return start_browser_session(request, context, secret, request.query_params.get("next", "/"))


@router.post("/logout")
def log_out(request: Request, context: ConsoleContext, principal: AuthenticatedUser) -> Response:
    """Ends the browser's session."""
    with context.database.write() as session:
        if credential := accounts.find_credential(
            session, CredentialKind.SESSION, request.cookies.get(SESSION_COOKIE, "")
        ):
            session.delete(credential)
            principal.record_event(session, Event.LOGOUT)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response


@router.get("/welcome/{secret}")
def render_welcome_form(request: Request, context: ConsoleContext, secret: str) -> Response:
    """Shows the form behind a one-time link."""
    with context.database.read() as session:
        return _render_form(request, context, "welcome", user_name=_get_valid_link(session, secret).user_name)


@router.post("/welcome/{secret}", dependencies=[Depends(_verify_form_token)])
def accept_invitation(
    request: Request, context: ConsoleContext, secret: str, name: Field = "", password: Field = "", again: Field = ""
) -> Response:
    """Sets the password of a link's user, or makes the first administrator, and logs them in."""
    with context.database.read() as session:
        user_name = _get_valid_link(session, secret).user_name
    try:
        password_hash = hash_confirmed_password(password, again)
        with context.database.write() as session:
            _get_valid_link(session, secret)  # it may have been used meanwhile
            if user_name:
                user = accounts.find_user(session, user_name)
            else:
                user = accounts.add_user(session, name, UserRole.ADMIN, None)
            accounts.revoke_credentials(session, None, CredentialKind.LINK)
            accounts.set_password(session, user, password_hash, user.name)
            audit.record(session, Event.LOGIN, user=user.name, address=get_client_address(request))
            return start_browser_session(
                request, context, accounts.issue_credential(session, CredentialKind.SESSION, user.name), "/"
            )
    except CadnodeError as error:
        return _render_form(request, context, "welcome", 422, user_name=user_name, error_message=str(error), name=name)


def _get_valid_link(session: Session, secret: str) -> Credential:
    link = accounts.find_credential(session, CredentialKind.LINK, secret)
    if link and (link.user_name or not accounts.has_users(session)):
        return link
    raise HTTPException(404, "This link was used or has expired. An administrator can make a new one.")


def _set_cookie(request: Request, context: ConsoleContext, response: Response, name: str, value: str) -> None:
    is_secure = request.url.scheme == "https" or bool(context.settings.console.proxies)
    response.set_cookie(name, value, httponly=True, secure=is_secure, samesite="lax")


def _render_form(
    request: Request, context: ConsoleContext, template: str, status: int = 200, **values: Any
) -> Response:
    """Render a pre-login form, with a double-submit CSRF cookie."""
    token = request.cookies.get(_FORM_COOKIE, "")
    if not (token.isascii() and token.isalnum()):
        token = secrets.token_hex(16)
    values = {"error_message": None, "name": ""} | values
    response = render_page(request, template, status, csrf_token=token, **values)
    _set_cookie(request, context, response, _FORM_COOKIE, token)
    return response
