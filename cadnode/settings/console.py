"""The settings of the web console."""

from typing import Self

from pydantic import HttpUrl, model_validator

from cadnode.settings.receiver import Network
from cadnode.settings.values import Name, Port, TlsFiles, is_loopback


class ConsoleSettings(TlsFiles):
    """The console's listening address and external URL."""

    host: Name = "127.0.0.1"
    port: Port = 8080
    proxies: tuple[Network, ...] = ()  # terminate TLS; their X-Forwarded headers are trusted
    url: HttpUrl | None = None  # the external URL

    def get_url(self, port: int | None = None) -> str:
        """Returns the console's URL for users, with a trailing slash."""
        if self.url:
            return str(self.url)
        scheme = "https" if self.certificate_file else "http"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{scheme}://{host}:{port or self.port}/"

    @model_validator(mode="after")
    def _validate_tls_and_url(self) -> Self:
        if not (self.certificate_file or self.proxies or is_loopback(self.host)):
            raise ValueError("host: a non-loopback address requires certificate_file and key_file, or TLS proxies")
        if self.url and (self.url.path != "/" or self.url.query or self.url.username):
            raise ValueError("url: expected a scheme, a host and an optional port, without a path")
        if self.ca_file and not self.certificate_file:
            raise ValueError("certificate_file: required with a ca_file")
        return self
