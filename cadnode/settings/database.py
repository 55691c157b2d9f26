"""The settings of the database."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from cadnode.settings.values import Name, Seconds, SettingsSection


class DatabaseSettings(SettingsSection):
    """Names a PostgreSQL database. Without a url, the database is SQLite in the data directory."""

    url: Name | None = None
    password_file: Path | None = None
    takeover_seconds: Annotated[Seconds, Field(ge=3)] = 30
    query_timeout_seconds: Annotated[Seconds, Field(ge=1)] = 60

    @model_validator(mode="after")
    def _validate_url(self) -> Self:
        if self.url is None:
            if self.password_file:
                raise ValueError("url: required with a password_file")
        elif not self.url.startswith("postgresql://"):
            raise ValueError("url: expected the form postgresql://user@host/database")
        elif urlsplit(self.url).password or "password=" in self.url:
            raise ValueError("url: put the password in password_file, or in the variable PGPASSWORD")
        return self
