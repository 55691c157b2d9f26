"""The console's users, and their passwords and credentials."""

from cadnode.store.accounts.credentials import (
    LIFETIME_HOURS,
    CredentialKind,
    find_credential,
    hash_secret,
    issue_credential,
    revoke_credentials,
)
from cadnode.store.accounts.passwords import TooManyAttemptsError, change_password, hash_password, log_in
from cadnode.store.accounts.users import (
    Account,
    add_user,
    change_role,
    find_user,
    has_users,
    issue_setup_link,
    issue_token,
    list_accounts,
    remove_user,
    reset_account,
    revoke_tokens,
    set_password,
)

__all__ = [
    "LIFETIME_HOURS",
    "Account",
    "CredentialKind",
    "TooManyAttemptsError",
    "add_user",
    "change_password",
    "change_role",
    "find_credential",
    "find_user",
    "has_users",
    "hash_password",
    "hash_secret",
    "issue_credential",
    "issue_setup_link",
    "issue_token",
    "list_accounts",
    "log_in",
    "remove_user",
    "reset_account",
    "revoke_credentials",
    "revoke_tokens",
    "set_password",
]
