"""The checks of `cadnode check`. They store nothing, locally or at a destination."""

import errno
import shutil
import socket
import tempfile
from collections.abc import Iterator
from http import HTTPStatus
from typing import NamedTuple

from pydicom import uid
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification  # type: ignore[attr-defined]

from cadnode.errors import CadnodeError
from cadnode.node.retrieval.search import require_searchable
from cadnode.node.retrieval.steps import connect_to_source
from cadnode.node.sender import mllp, stow_rs
from cadnode.node.sender.c_store import accepts, open_storage_association
from cadnode.node.sender.send_result import PeerUnavailableError
from cadnode.options import ResultKind
from cadnode.reader.reader import Reader
from cadnode.results.dicom.encode import SOP_CLASSES
from cadnode.settings import ConsoleSettings, Destination, ReaderSettings, ReceiverSettings, Settings
from cadnode.settings.destinations import Protocol
from cadnode.settings.sources import Source
from cadnode.store.database import Database

_STUDY_GB = 0.11  # four uncompressed views of 27 MB
_STORES_WITHOUT_SEARCHING = (HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)


class Check(NamedTuple):
    """The result of one check."""

    subject: str
    passed: bool
    text: str


def check_all(settings: Settings) -> Iterator[Check]:
    """Checks the disk, the database, the ports, every destination and source, and the model bundle."""
    yield _check_disk(settings)
    yield _check_database(settings)
    yield _check_port("receiver", settings.receiver)
    yield _check_port("console", settings.console)
    for destination in settings.destinations:
        try:
            if destination.protocol is Protocol.HL7:
                yield _check_hl7(destination)
            elif destination.protocol is Protocol.DICOMWEB:
                yield from _check_dicomweb(destination)
            else:
                yield from _check_storage(settings.receiver.ae_title, destination)
        except PeerUnavailableError as reason:
            yield Check(destination.name, False, str(reason))
    for source in settings.sources:
        yield _check_source(settings, source)
    yield _check_bundle(settings.reader)


def _check_disk(settings: Settings) -> Check:
    existing = next(directory for directory in (settings.data_dir, *settings.data_dir.parents) if directory.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        return Check("data_dir", False, f"{existing} cannot be written to: {error.strerror}.")
    free = shutil.disk_usage(existing).free / 1e9
    text = f"{settings.data_dir} has {free:.1f} GB free, for about {free / _STUDY_GB:,.0f} studies."
    return Check("data_dir", free >= settings.receiver.min_free_gb + _STUDY_GB, text)


def _check_database(settings: Settings) -> Check:
    try:
        database = Database(settings.data_dir, settings.database)
        if database.is_shared or database.path.exists():
            database.check_usable()
            database.engine.dispose()
            return Check("database", True, f"{database.name} answers.")
    except CadnodeError as error:
        return Check("database", False, str(error))
    return Check("database", True, f"{database.name} will be made at the first start.")


def _check_port(name: str, listener: ReceiverSettings | ConsoleSettings) -> Check:
    address = f"{listener.host}:{listener.port}"
    try:
        listener.create_server_context()
        family, *_, socket_address = socket.getaddrinfo(listener.host, listener.port, type=socket.SOCK_STREAM)[0]
        socket.create_server(socket_address, family=family).close()
    except CadnodeError as error:
        return Check(name, False, str(error))
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            return Check(name, True, f"{address} is in use, as it is while the node runs.")
        return Check(name, False, f"Cannot listen on {address}: {error}.")
    return Check(name, True, f"{address} is free.")


def _check_storage(ae_title: str, destination: Destination) -> Iterator[Check]:
    classes: dict[str, uid.UID] = {kind: SOP_CLASSES[kind] for kind in ResultKind}
    classes |= {
        "rejection notes": uid.KeyObjectSelectionDocumentStorage,
        "storage commitment": StorageCommitmentPushModel,
    }
    requires_notes = destination.reject_superseded and "reject_superseded" in destination.model_fields_set
    options = {"rejection notes": requires_notes, "storage commitment": destination.storage_commitment}
    required = {*destination.objects, *(name for name, is_enabled in options.items() if is_enabled)}
    contexts = [(sop_class, uid.ExplicitVRLittleEndian) for sop_class in classes.values()]
    with open_storage_association(ae_title, destination, contexts) as association:
        echoed = accepts(association, Verification) and association.send_c_echo().get("Status") == 0
        accepted = [name for name, sop_class in classes.items() if accepts(association, sop_class)]
    verb = "answers" if echoed else "does not answer"
    yield Check(destination.name, echoed, f"{destination.ae_title} {verb} C-ECHO.")
    yield Check(destination.name, True, f"It accepts {', '.join(accepted) or 'nothing'}.")
    refused = [name for name in classes if name in required and name not in accepted]
    if refused:
        yield Check(destination.name, False, f"It refuses {', '.join(refused)}, which the settings ask for.")
    if "rejection notes" not in (*accepted, *refused):
        yield Check(destination.name, True, "It refuses rejection notes, so replaced results stay visible there.")


def _check_dicomweb(destination: Destination) -> Iterator[Check]:
    with stow_rs.connect(destination) as session:
        response = stow_rs.request_studies(destination, session, "GET", params={"StudyInstanceUID": uid.generate_uid()})
    is_success = response.status_code < HTTPStatus.MULTIPLE_CHOICES
    is_service = is_success and "html" not in response.headers.get("Content-Type", "")
    text = f"{destination.url} answers a search with HTTP {response.status_code}"
    if is_service or response.status_code in _STORES_WITHOUT_SEARCHING:
        yield Check(destination.name, True, f"{text}. STOW-RS cannot say beforehand which objects it accepts.")
    else:
        yield Check(destination.name, False, f"{text}, not as a DICOMweb service. Check its url and credentials.")


def _check_hl7(destination: Destination) -> Check:
    with mllp.connect(destination):
        text = f"{destination.host}:{destination.port} takes a connection. Only a message can show that it speaks HL7."
        return Check(destination.name, True, text)


def _check_source(settings: Settings, source: Source) -> Check:
    try:
        with connect_to_source(settings, source, store_object=lambda *_: None) as archive:
            require_searchable(archive)
    except PeerUnavailableError as reason:
        return Check(source.name, False, str(reason))
    return Check(source.name, True, f"{source.url or source.ae_title} answers a search.")


def _check_bundle(settings: ReaderSettings) -> Check:
    try:
        reader = Reader.load(settings)
    except CadnodeError as error:
        return Check("bundle", False, str(error))
    model = reader.identity
    output = f"finds {', '.join(model.kinds)}" if model.localizes else "does not localize findings"
    text = f"Model {model.version} is whole, runs on {reader.device_name}, and {output}."
    return Check("bundle", True, text)
