"""Each user's own account, and the administrator's page of users."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from cadnode.console.auth import Admin, AuthenticatedUser, ConsoleContext, Context
from cadnode.console.rendering import render_page
from cadnode.console.routes.login import Field, hash_confirmed_password, start_browser_session
from cadnode.errors import CadnodeError
from cadnode.options import UserRole
from cadnode.store import accounts
from cadnode.store.accounts import Account

router = APIRouter()

Name = Annotated[str, Body(embed=True)]
Role = Annotated[UserRole, Body(embed=True)]


@dataclass(frozen=True)
class Invitation:
    """A one-time link with which a user chooses a password."""

    name: str
    link: str
    hours: int


@router.get("/api/session", summary="Who is logged in")
def get_session(principal: AuthenticatedUser) -> dict[str, str]:
    """Names the user and their role, or answers 401 once the session has ended."""
    return {"name": principal.name, "role": principal.role}


@router.get("/account", include_in_schema=False)
def render_account_page(request: Request, principal: AuthenticatedUser) -> Response:
    """Shows the form with which users change their own password."""
    return render_page(request, "account", error_message=None)


@router.post("/account", include_in_schema=False)
def change_password(
    request: Request,
    context: ConsoleContext,
    principal: AuthenticatedUser,
    current: Field = "",
    password: Field = "",
    again: Field = "",
) -> Response:
    """Changes the user's password, which ends their sessions in other browsers."""
    try:
        password_hash = hash_confirmed_password(password, again)
        secret = accounts.change_password(context.database, principal.name, current, password_hash, principal.address)
    except CadnodeError as error:
        return render_page(request, "account", 422, error_message=str(error))
    return start_browser_session(request, context, secret, "/account?changed=1")


@router.get("/api/users", summary="The users")
def list_users(context: ConsoleContext, principal: Admin) -> list[Account]:
    """Returns every user, by name."""
    with context.database.read() as session:
        return accounts.list_accounts(session)


@router.get("/users", include_in_schema=False)
def render_users_page(request: Request, context: ConsoleContext, principal: Admin) -> Response:
    """Shows the users."""
    return render_page(request, "users", accounts=list_users(context, principal), roles=list(UserRole))


@router.post("/api/users", summary="Add a user")
def add_user(request: Request, context: ConsoleContext, principal: Admin, name: Name, role: Role) -> Invitation:
    """Adds a user, who chooses a password through the link."""
    with context.database.write() as session:
        user = accounts.add_user(session, name, role, principal.name)
        return _build_invitation(
            request, context, user.name, accounts.issue_credential(session, accounts.CredentialKind.LINK, user.name)
        )


@router.post("/api/users/{name}/reset", summary="Reset a user's access")
def reset_user(request: Request, context: ConsoleContext, principal: Admin, name: str) -> Invitation:
    """Clears a user's password, revokes their sessions and tokens, and ends a lockout."""
    with context.database.write() as session:
        user = accounts.find_user(session, name)
        if user.name == principal.name:
            raise CadnodeError("A reset would lock you out. Change your password on your account's page.")
        accounts.reset_account(session, user, None, principal.name)
        return _build_invitation(
            request, context, user.name, accounts.issue_credential(session, accounts.CredentialKind.LINK, user.name)
        )


@router.post("/api/users/{name}/role", summary="Change a user's role", status_code=204)
def change_role(context: ConsoleContext, principal: Admin, name: str, role: Role) -> None:
    """Changes a role, unless it is that of the last administrator."""
    with context.database.write() as session:
        accounts.change_role(session, accounts.find_user(session, name), role, principal.name)


@router.post("/api/users/{name}/revoke", summary="Revoke a user's API tokens", status_code=204)
def revoke_tokens(context: ConsoleContext, principal: Admin, name: str) -> None:
    """Revokes all of a user's API tokens."""
    with context.database.write() as session:
        accounts.revoke_tokens(session, accounts.find_user(session, name), principal.name)


@router.post("/api/users/{name}/remove", summary="Remove a user", status_code=204)
def remove_user(context: ConsoleContext, principal: Admin, name: str) -> None:
    """Removes a user, unless they are the last administrator. Their feedback and audit events stay."""
    with context.database.write() as session:
        accounts.remove_user(session, accounts.find_user(session, name), principal.name)


def _build_invitation(request: Request, context: Context, name: str, secret: str) -> Invitation:
    address = context.settings.console.url or request.base_url
    return Invitation(name, f"{address}welcome/{secret}", accounts.LIFETIME_HOURS[accounts.CredentialKind.LINK])
