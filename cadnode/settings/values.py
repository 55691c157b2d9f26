"""The value types and base classes of the settings."""

import ssl
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from cadnode.errors import CadnodeError


def _validate_ae_title(title: str) -> str:
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable() and "\\" not in title):
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return title


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
AeTitle = Annotated[str, StringConstraints(strip_whitespace=True), AfterValidator(_validate_ae_title)]
Seconds = Annotated[float, Field(gt=0, le=86400), BeforeValidator(_reject_boolean)]
Port = Annotated[int, Field(ge=0, le=65535), BeforeValidator(_reject_boolean)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_reject_boolean)]
Amount = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_reject_boolean)]


def is_loopback(host: str | None) -> bool:
    """Returns whether `host` is a loopback address or "localhost"."""
    try:
        return ip_address((host or "").strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def read_secret(path: Path) -> str:
    """Returns the password or token that a file holds."""
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise CadnodeError(f"The secret in {path} cannot be read ({type(error).__name__}).") from None


class SettingsSection(BaseModel):
    """A table of the settings file. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class TlsFiles(SettingsSection):
    """PEM files: the local certificate and key, and the CA that signs the peer's certificate."""

    certificate_file: Path | None = None
    key_file: Path | None = None
    ca_file: Path | None = None

    @model_validator(mode="after")
    def _validate_key_file(self) -> Self:
        if self.key_file and not self.certificate_file:
            raise ValueError("certificate_file: required with a key_file")
        return self

    def create_client_context(self) -> ssl.SSLContext:
        """Makes a TLS context that checks the server's name, against the ca_file or else the system's authorities."""
        return self._create_context(ssl.Purpose.SERVER_AUTH)

    def create_server_context(self) -> ssl.SSLContext:
        """Makes a TLS context for a listener. With a ca_file, clients need a certificate."""
        context = self._create_context(ssl.Purpose.CLIENT_AUTH)
        context.verify_mode = ssl.CERT_REQUIRED if self.ca_file else ssl.CERT_NONE
        return context

    def _create_context(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(purpose, cafile=self.ca_file)
            if self.certificate_file:
                context.load_cert_chain(self.certificate_file, self.key_file, password="")  # never a prompt
        except OSError as error:
            files = ", ".join(str(file) for file in (self.certificate_file, self.key_file, self.ca_file) if file)
            raise CadnodeError(f"The TLS files {files} cannot be used: {error.strerror}.") from None
        return context
