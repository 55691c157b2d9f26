"""Sends DICOM files by C-STORE (PS3.4 B), with one result per file."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.filereader import dcmread, read_file_meta_info
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, _config, evt
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from cadnode.errors import CadnodeError, format_exception_location
from cadnode.node.pynetdicom_patches import PDU_BYTES, reserve_responses, set_socket_limits
from cadnode.node.sender.responses import ABORTED, classify_storage_status
from cadnode.node.sender.send_result import CLASS_REFUSED, PeerUnavailableError, SendResult
from cadnode.settings import Destination
from cadnode.settings.peer import Peer
from cadnode.store.tables.deliveries import DeliveryErrorCode

_config.STORE_SEND_CHUNKED_DATASET = True  # a file is sent unchanged, without being parsed


@contextmanager
def open_storage_association(
    calling_ae_title: str, peer: Peer, contexts: Iterable[tuple[UID, UID]], handlers: Sequence[Any] = ()
) -> Iterator[Association]:
    """Opens an association that proposes each SOP class in its transfer syntax.

    Raises PeerUnavailableError, though not if every class is refused.
    """
    ae = AE(calling_ae_title)
    ae.add_requested_context(Verification)  # an association needs one context, even if no file gives a valid one
    for sop_class, syntax in contexts:
        if not (sop_class.is_valid and syntax.is_valid):
            continue
        ae.add_requested_context(sop_class, syntax)
        if syntax == ExplicitVRLittleEndian:
            # A context of its own, so that a peer takes the file's syntax if it can.
            ae.add_requested_context(sop_class, ImplicitVRLittleEndian)
    with open_association(ae, peer, handlers) as association:
        yield association


@contextmanager
def open_association(
    ae: AE, peer: Peer, handlers: Sequence[Any] = (), roles: Sequence[Any] = ()
) -> Iterator[Association]:
    """Opens an association with the contexts that `ae` requests, or raises PeerUnavailableError."""
    ae.connection_timeout = peer.timeout_seconds
    ae.acse_timeout = peer.timeout_seconds
    ae.dimse_timeout = peer.timeout_seconds
    ae.network_timeout = peer.timeout_seconds
    on_open = (evt.EVT_CONN_OPEN, lambda event: set_socket_limits(event.assoc, peer.timeout_seconds))
    try:
        association = ae.associate(
            peer.host,
            peer.port,
            ae_title=peer.ae_title,
            max_pdu=PDU_BYTES,  # the default of 16 kB makes C-GET slow
            ext_neg=list(roles),
            evt_handlers=[on_open, *handlers],
            tls_args=(peer.create_client_context(), peer.host) if peer.tls else None,
        )
    except CadnodeError as error:
        raise PeerUnavailableError(str(error)) from None
    except (OSError, UnicodeError):
        raise PeerUnavailableError(f"The host name {peer.host} cannot be resolved.") from None
    try:
        if association.is_rejected:
            reason = association.acceptor.primitive.reason_str  # type: ignore[union-attr]
            raise PeerUnavailableError(f"The association was rejected: {reason}.")
        if not (association.is_established or association.rejected_contexts):
            hint = ", or one end does not trust the other's certificate" if peer.tls else ""
            raise PeerUnavailableError(f"No answer from {peer.host}:{peer.port}{hint}.")
        reserve_responses(association)
        yield association
    finally:
        association.release()


def accepts(association: Association, sop_class: str) -> bool:
    """Returns whether the peer accepted a SOP class, in any transfer syntax."""
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


def store_files(calling_ae_title: str, destination: Destination, files: Sequence[Path]) -> Iterator[SendResult]:
    """Sends `files`, and yields their results in order. A file that is refused or aborted stops no other."""
    contexts = set()
    for sop_class, syntax in map(_read_class_and_syntax, files):
        is_deflated = syntax == DeflatedExplicitVRLittleEndian
        if is_deflated:
            contexts.add((sop_class, ExplicitVRLittleEndian))
        if destination.deflate or not is_deflated:
            contexts.add((sop_class, syntax))
    unsent = deque(files)
    try:
        while unsent:
            with open_storage_association(calling_ae_title, destination, contexts) as association:
                while unsent:
                    yield (result := _store(association, unsent.popleft()))
                    if result is ABORTED:
                        break
    except PeerUnavailableError as error:
        yield from [error.to_send_result()] * len(unsent)


def _read_class_and_syntax(file: Path) -> tuple[UID, UID]:
    meta = read_file_meta_info(file)
    return UID(meta.get("MediaStorageSOPClassUID", "")), UID(meta.get("TransferSyntaxUID", ""))


def _store(association: Association, file: Path) -> SendResult:
    sop_class, syntax = _read_class_and_syntax(file)
    if not accepts(association, sop_class):
        return CLASS_REFUSED
    accepted = {(context.abstract_syntax, context.transfer_syntax[0]) for context in association.accepted_contexts}
    try:
        # pynetdicom sends a file as it is, and converts a data set to a syntax that was accepted.
        content = file if (sop_class, syntax) in accepted else _read_for_conversion(file)
        status = association.send_c_store(content).get("Status") if association.is_established else None
    except Exception as error:
        if not association.is_established:
            return ABORTED
        error_message = f"The file cannot be sent: {format_exception_location(error)}."
        return SendResult(error_message=error_message, error_code=DeliveryErrorCode.REFUSED)
    return ABORTED if status is None else classify_storage_status(status, sop_class)


def _read_for_conversion(file: Path) -> Dataset:
    """Keeps the bytes of identifiers. Decoding would change one that is invalid in the stated character set."""
    dataset = dcmread(file)
    for element in list(dataset.elements()):
        if element.VR in ("LO", "SH") and isinstance(element.value, bytes):
            dataset[element.tag] = DataElement(element.tag, element.VR, element.value, already_converted=True)
    return dataset
