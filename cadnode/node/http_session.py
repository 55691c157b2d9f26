"""The HTTP session for a DICOMweb destination or source."""

import ssl
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from cadnode.errors import CadnodeError
from cadnode.node.sender.send_result import PeerUnavailableError
from cadnode.settings.peer import Peer


class _TlsAdapter(HTTPAdapter):
    """Verifies the server and authenticates the client with `context` alone, as DIMSE and MLLP connections do."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__()
        self.init_poolmanager(connections=1, maxsize=1, ssl_context=context)

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Leaves the context unchanged. The base class would add certifi's authorities to those of ca_file."""


class PeerSession(requests.Session):
    """Connects to the peer's url alone: it uses no proxy, and a redirect raises requests.TooManyRedirects."""

    def __init__(self, peer: Peer) -> None:
        """Raises PeerUnavailableError if a TLS file or the secret_file of `peer` cannot be used."""
        super().__init__()
        try:
            self.mount("https://", _TlsAdapter(peer.create_client_context()))
            self.headers.update(peer.build_auth_headers())
        except CadnodeError as error:
            raise PeerUnavailableError(str(error)) from None
        self.base_url = str(peer.url).rstrip("/")
        self.trust_env = False
        self.max_redirects = 0


def translate_request_error(url: object, error: requests.RequestException) -> PeerUnavailableError:
    """Describes a failed request to `url` without the text of `error`, which may quote a query."""
    cause = "its certificate is not trusted" if "CERTIFICATE" in str(error) else type(error).__name__
    return PeerUnavailableError(f"No answer from {url}: {cause}.")
