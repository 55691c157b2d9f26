"""The console's own socket."""

import socket
import ssl
from contextlib import contextmanager

import httpx
import pytest

from cadnode.console import uvicorn_patches
from cadnode.settings import Settings
from cadnode.store.database import Database
from tests.support.console import serve_console


@contextmanager
def get_login_url(directory, **console):
    Database(directory).migrate()
    with serve_console(Settings(data_dir=directory, console={"port": 0} | console)) as url:
        yield httpx.URL(f"{url}/login")


def test_certificate_enforces_https_and_secure_cookies(tmp_path, certificates):
    with get_login_url(
        tmp_path, certificate_file=certificates / "server.pem", key_file=certificates / "server.key"
    ) as url:
        response = httpx.get(url, verify=ssl.create_default_context(cafile=certificates / "ca.pem"), trust_env=False)
        assert response.status_code == 200
        assert "Secure" in response.headers["set-cookie"]
        with pytest.raises(httpx.TransportError):
            httpx.get(url.copy_with(scheme="http"), trust_env=False)


@pytest.mark.parametrize(("proxies", "scheme_is_believed"), [([], False), (["127.0.0.1"], True)])
def test_forwarded_headers_are_trusted_only_from_configured_proxy(tmp_path, proxies, scheme_is_believed):
    with get_login_url(tmp_path, proxies=proxies) as url:
        response = httpx.get(url.copy_with(path="/studies/"), headers={"X-Forwarded-Proto": "https"}, trust_env=False)
    assert response.headers["location"].startswith("https:") == scheme_is_believed


@pytest.mark.parametrize("sent", [b"", b"GET /hea", b"POST /login HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"])
def test_an_unfinished_request_is_dropped(tmp_path, monkeypatch, sent):
    monkeypatch.setattr(uvicorn_patches, "REQUEST_SECONDS", 0.2)
    with get_login_url(tmp_path) as url, socket.create_connection((url.host, url.port), timeout=30) as connection:
        connection.sendall(sent)
        assert connection.makefile("rb").read()[:12] in (b"", b"HTTP/1.1 403")
