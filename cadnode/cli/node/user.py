"""`cadnode user`: manages the console's users and API tokens."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from cadnode.cli.common import ConfigOption, get_shell_user, open_node_database
from cadnode.options import UserRole

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from cadnode.settings import Settings
    from cadnode.store.tables.accounts import User

app = typer.Typer(no_args_is_help=True, help="Manage the console's users and API tokens.")
PasswordStdinOption = Annotated[
    bool, typer.Option("--password-stdin", help="Read a password, instead of printing a link.")
]


@app.command("add")
def add_user(
    name: str,
    role: UserRole = UserRole.VIEWER,
    password_stdin: PasswordStdinOption = False,
    config: ConfigOption = None,
) -> None:
    """Add a user, and print a one-time link with which they choose a password."""
    from cadnode.store import accounts

    password_hash = _read_password() if password_stdin else None
    with open_node_database(config) as (settings, database), database.write() as session:
        user = accounts.add_user(session, name, role, get_shell_user())
        message = _reset_credentials(session, settings, user, password_hash)
    print(message)


@app.command("reset")
def reset_user(name: str, password_stdin: PasswordStdinOption = False, config: ConfigOption = None) -> None:
    """Clear a user's password, revoke their sessions and API tokens, and print a new one-time link."""
    from cadnode.store import accounts

    password_hash = _read_password() if password_stdin else None
    with open_node_database(config) as (settings, database), database.write() as session:
        message = _reset_credentials(session, settings, accounts.find_user(session, name), password_hash)
    print(message)


@app.command("role")
def change_role(name: str, role: UserRole, config: ConfigOption = None) -> None:
    """Change a user's role."""
    from cadnode.store import accounts

    with open_node_database(config) as (_, database), database.write() as session:
        accounts.change_role(session, accounts.find_user(session, name), role, get_shell_user())


@app.command("remove")
def remove_user(name: str, config: ConfigOption = None) -> None:
    """Remove a user, with their sessions and tokens. Their feedback and audit events stay."""
    from cadnode.store import accounts

    with open_node_database(config) as (_, database), database.write() as session:
        accounts.remove_user(session, accounts.find_user(session, name), get_shell_user())


@app.command("token")
def issue_token(
    name: str, days: Annotated[int, typer.Option(min=1, max=3650)] = 365, config: ConfigOption = None
) -> None:
    """Print a new API token with a user's role. It is shown only now."""
    from cadnode.store import accounts

    with open_node_database(config) as (_, database), database.write() as session:
        secret = accounts.issue_token(session, accounts.find_user(session, name), days, get_shell_user())
    print(secret)


@app.command("revoke")
def revoke_tokens(name: str, config: ConfigOption = None) -> None:
    """Revoke all of a user's API tokens."""
    from cadnode.store import accounts

    with open_node_database(config) as (_, database), database.write() as session:
        accounts.revoke_tokens(session, accounts.find_user(session, name), get_shell_user())


@app.command("list")
def list_users(config: ConfigOption = None) -> None:
    """List the users and their roles."""
    from cadnode.store import accounts

    with open_node_database(config) as (_, database), database.read() as session:
        for account in accounts.list_accounts(session):
            remark = "" if account.has_password else "no password yet"
            print(f"{account.name:24} {account.role:8} {remark}".rstrip())


def _read_password() -> str:
    from cadnode.store.accounts import hash_password

    return hash_password(sys.stdin.readline().rstrip("\r\n"))


def _reset_credentials(session: "Session", settings: "Settings", user: "User", password_hash: str | None) -> str:
    """Sets `password_hash`, or issues a one-time link if it is None. Returns the message to print."""
    from cadnode.store import accounts

    accounts.reset_account(session, user, password_hash, get_shell_user())
    if password_hash:
        return f"The password of {user.name} is set."
    secret = accounts.issue_credential(session, accounts.CredentialKind.LINK, user.name)
    link = f"{settings.console.get_url()}welcome/{secret}"
    lifetime_hours = accounts.LIFETIME_HOURS[accounts.CredentialKind.LINK]
    return f"Give {user.name} this one-time link, which holds for {lifetime_hours} hours:\n{link}"
