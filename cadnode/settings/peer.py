"""The addresses of other systems that the node connects to."""

import base64
from pathlib import Path
from typing import Self

from pydantic import Field, HttpUrl, model_validator

from cadnode.errors import CadnodeError
from cadnode.settings.values import AeTitle, Name, Port, Seconds, TlsFiles, is_loopback, read_secret


class Peer(TlsFiles):
    """A system at a host and port, or with a `url` a DICOMweb service."""

    name: Name
    ae_title: AeTitle = ""
    host: Name = ""
    port: Port = Field(0, gt=0)
    tls: bool = False
    url: HttpUrl | None = None
    user: Name | None = None
    secret_file: Path | None = None  # a password for `user`, or else a bearer token
    timeout_seconds: Seconds = 30

    def build_auth_headers(self) -> dict[str, str]:
        """Returns the HTTP header that carries the password or token, if there is one."""
        if self.secret_file is None:
            return {}
        secret = read_secret(self.secret_file)
        if self.user:
            credentials = base64.b64encode(f"{self.user}:{secret}".encode()).decode()
            return {"Authorization": f"Basic {credentials}"}
        if not (secret and secret.isascii() and secret.isprintable()):
            raise CadnodeError("Its secret_file must hold a token on one line.")
        return {"Authorization": f"Bearer {secret}"}

    @model_validator(mode="after")
    def _validate_address(self) -> Self:
        if self.url:
            self._check_url(self.url)
        else:
            self._check_host()
        return self

    def _check_host(self) -> None:
        missing = [key for key in self._get_address_keys() if not getattr(self, key)]
        if missing:
            raise ValueError(f"{', '.join(missing)}: required, unless there is a url")
        self._reject_keys("user", "secret_file", reason="only with a url")
        if not self.tls:
            self._reject_keys("ca_file", "certificate_file", reason="only with tls = true")

    def _check_url(self, url: HttpUrl) -> None:
        self._reject_keys("ae_title", "host", "port", "tls", reason="not with a url")
        if url.username or url.password or url.query or url.fragment:
            raise ValueError("url: expected only the service's base URL. Put credentials in user and secret_file")
        if self.user and not self.secret_file:
            raise ValueError("secret_file: required with a user")
        if self.secret_file and url.scheme == "http" and not is_loopback(url.host):
            raise ValueError("url: a secret is sent over https only, except on loopback")

    def _get_address_keys(self) -> tuple[str, ...]:
        return ("ae_title", "host", "port")

    def _reject_keys(self, *keys: str, reason: str) -> None:
        """Raises ValueError with `reason` if any of `keys` was set to a non-empty value."""
        provided_keys = [key for key in keys if key in self.model_fields_set and getattr(self, key)]
        if provided_keys:
            raise ValueError(f"{', '.join(provided_keys)}: {reason}")


class SyslogSettings(TlsFiles):
    """A syslog server that gets the audit log over TLS."""

    host: Name
    port: Port = Field(6514, gt=0)
