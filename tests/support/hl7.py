"""An HL7 listener, and messages as an independent parser reads them."""

import socketserver
import threading

import hl7
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

from tests.support.peers import find_free_port


def make_acknowledgement(message, code="AA"):
    return str(message.create_ack(code))


def frame_block(text):
    return b"\x0b" + text.encode() + b"\x1c\r"


class Listener(socketserver.ThreadingTCPServer):
    """`respond` returns the text of an acknowledgement, an iterable of raw chunks, or None for no response.

    With `keeps_open`, the listener then waits for the sender to close, and appends what it sent to `replies`.
    """

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", find_free_port()), _MllpHandler)
        self.address = {"protocol": "hl7", "host": "127.0.0.1", "port": self.server_address[1]}
        self.tls = tls
        self.respond = make_acknowledgement
        self.received = []
        self.keeps_open = False
        self.replies = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A refused handshake is part of the tests."""


class _MllpHandler(socketserver.BaseRequestHandler):
    def handle(self):
        tls = self.server.tls
        with tls.wrap_socket(self.request, server_side=True) if tls else self.request as connection:
            block = b""
            while not block.endswith(b"\x1c\r"):
                chunk = connection.recv(4096)
                if not chunk:
                    return
                block += chunk
            assert block.startswith(b"\x0b")
            self.server.received.append(block[1:-2])
            response = self.server.respond(hl7.parse(block[1:-2].decode()))
            for chunk in [frame_block(response)] if isinstance(response, str) else response or ():
                connection.sendall(chunk)
            if self.server.keeps_open:
                self.server.replies.append(b"".join(iter(lambda: connection.recv(4096), b"")))


def read_message(content):
    """Validates it strictly against the standard's ORU^R01 with hl7apy, and parses it with python-hl7."""
    assert parse_message(content.decode(), validation_level=VALIDATION_LEVEL.STRICT).validate()
    return hl7.parse(content.decode())


def parse_observations(content):
    """Each value by its code, as a number if its type is NM."""
    message = read_message(content)
    found = {}
    for number in range(1, len(message.segments("OBX")) + 1):
        value = message[f"OBX{number}.F5"]
        found[message[f"OBX{number}.F3.R1.C1"]] = float(value) if message[f"OBX{number}.F2"] == "NM" else value
    return found
