"""Associations that the node requests, with a peer that deviates from the standard or is slow to release."""

import socket
import threading

from pynetdicom import AE
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.sop_class import Verification

from tests.support.peers import wait_until
from tests.support.raw_association import (
    ASSOCIATE_AC,
    EXPLICIT,
    encode_item,
    encode_pdu,
    encode_request,
    encode_user_information,
    read_pdu,
)

RELEASE_RP = 6


def test_invalid_and_unknown_user_information_sub_items_are_skipped():
    context = encode_item(0x21, b"\1\0\0\0" + encode_item(0x40, EXPLICIT))
    sub_items = encode_item(0x55, b"ARCHIVE SERVER 12.4.1"), encode_item(0x55, b"\xf6"), encode_item(0xA1, b""), b"\0"
    body = encode_request(contexts=context, user_information=encode_user_information(*sub_items))[6:]

    def serve_association(server):
        with server.accept()[0] as connection:
            for response in (encode_pdu(ASSOCIATE_AC, body), encode_pdu(RELEASE_RP)):
                read_pdu(connection)
                connection.sendall(response)

    ae = AE()
    ae.add_requested_context(Verification)
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_association, args=(server,), daemon=True).start()
        association = ae.associate(*server.getsockname())
        assert association.is_established and association.acceptor.maximum_length == 16384
        association.release()


def test_response_that_is_sent_during_the_release_is_discarded():
    context = encode_item(0x21, b"\1\0\0\0" + encode_item(0x40, EXPLICIT))
    body = encode_request(contexts=context, user_information=encode_user_information())[6:]

    def serve_association(server):
        with server.accept()[0] as connection:
            read_pdu(connection)
            connection.sendall(encode_pdu(ASSOCIATE_AC, body))
            read_pdu(connection)
            association.dul.send_pdu(P_DATA())
            wait_until(association.dul.to_provider_queue.empty, 5)
            connection.sendall(encode_pdu(RELEASE_RP))

    ae = AE()
    ae.acse_timeout = 10
    ae.add_requested_context(Verification)
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_association, args=(server,), daemon=True).start()
        association = ae.associate(*server.getsockname())
        association.release()
    assert association.is_released and not association.is_aborted
