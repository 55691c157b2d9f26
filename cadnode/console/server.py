"""Runs the console in a process of its own."""

import logging
import socket
import threading
from collections.abc import Collection
from multiprocessing.connection import Connection

import uvicorn

from cadnode.console.app import create_app
from cadnode.console.uvicorn_patches import RequestTimeoutProtocol
from cadnode.errors import PortInUseError
from cadnode.node.supervisor.subprocesses import send_status
from cadnode.options import NodeRole
from cadnode.settings import Settings
from cadnode.settings.console import ConsoleSettings
from cadnode.store import accounts
from cadnode.store.database import Database

_MAX_CONNECTION_COUNT = 256


def run_console(settings: Settings, node: Connection, roles: Collection[NodeRole], process_id: str) -> None:
    """Serves the console until the node closes its pipe."""
    database = Database(settings.data_dir, settings.database, may_idle=True)
    server = _make_server(settings, database)
    listener = _create_listener(settings.console)
    with database.translate_errors(), database.write() as session:
        secret = accounts.issue_setup_link(session)

    server_thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    server_thread.start()
    address = settings.console.get_url(listener.getsockname()[1])
    link = f"{address}welcome/{secret}" if secret else None
    send_status(node, {"console": address, "link": link})

    while server_thread.is_alive() and not node.poll(1):
        pass
    server.should_exit = True
    server_thread.join()
    database.engine.dispose()


def _make_server(settings: Settings, database: Database) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(settings, database),
        log_config=None,
        access_log=False,  # a search puts patient data in its URL
        server_header=False,
        forwarded_allow_ips=[str(network) for network in settings.console.proxies],
        limit_concurrency=_MAX_CONNECTION_COUNT,
        timeout_graceful_shutdown=5,
        http=RequestTimeoutProtocol,
        ws="none",
    )
    config.load()
    if settings.console.certificate_file:
        config.ssl = settings.console.create_server_context()
    logging.getLogger("uvicorn").setLevel(logging.CRITICAL)  # its tracebacks may quote patient data
    return uvicorn.Server(config)


def _create_listener(console: ConsoleSettings) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(console.host, console.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise PortInUseError(
            f"Cannot listen on {console.host}:{console.port} (console.host and console.port): {error}."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
