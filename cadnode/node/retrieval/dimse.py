"""A Query/Retrieve SCU of the Study Root model: C-FIND, C-GET and C-MOVE (PS3.4 C.4)."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager

from pydicom import Dataset, uid
from pynetdicom import AE, build_role, evt
from pynetdicom.association import Association

from cadnode.errors import format_exception_location
from cadnode.intake.attributes import get_values
from cadnode.intake.decoding import TRANSFER_SYNTAXES
from cadnode.node.retrieval.archive import (
    ConnectionLostError,
    Keys,
    Level,
    Matches,
    ObjectSink,
    RequestFailedError,
    RetrieveTarget,
)
from cadnode.node.retrieval.selection import CLASSES_OF_2D_MAMMOGRAMS
from cadnode.node.retrieval.sub_operations import SubOperationReceiver
from cadnode.node.sender.c_store import accepts, open_association
from cadnode.node.sender.send_result import PeerUnavailableError
from cadnode.settings.sources import RetrieveMethod, Source
from dicom_sr_templates import build_dataset

_Response = tuple[Dataset, Dataset | None]  # a status and an identifier

_FIND = "1.2.840.10008.5.1.4.1.2.2.1"
_MOVE = "1.2.840.10008.5.1.4.1.2.2.2"
_GET = "1.2.840.10008.5.1.4.1.2.2.3"
_SERVICE_NAMES = {_FIND: "C-FIND", _MOVE: "C-MOVE", _GET: "C-GET"}
_SUCCESS = 0x0000
_MOVE_DESTINATION_UNKNOWN = 0xA801
# The statuses of a truncated result: cancelled, out of resources, or a warning.
_TRUNCATED_STATUSES = (0xFE00, 0xA700, 0xB000, 0xB001)
_LOW_PRIORITY = 2
_READABLE_CLASSES = (*CLASSES_OF_2D_MAMMOGRAMS, uid.BreastTomosynthesisImageStorage)
# Rejection notes, and the classes that are retrieved too if a source cannot list SOP classes.
_OTHER_CLASSES = (
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
    uid.SecondaryCaptureImageStorage,
    uid.UltrasoundImageStorage,
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.KeyObjectSelectionDocumentStorage,
    uid.SegmentationStorage,
    uid.EncapsulatedPDFStorage,
    uid.MammographyCADSRStorage,
    uid.XRayRadiationDoseSRStorage,
    uid.BasicTextSRStorage,
    uid.EnhancedSRStorage,
    uid.ComprehensiveSRStorage,
)


@contextmanager
def connect(source: Source, sink: ObjectSink) -> Iterator["DimseClient"]:
    """Opens an association for queries and retrievals, or raises PeerUnavailableError."""
    ae_title = sink.settings.ae_title
    with closing(DimseClient(source, sink)) as archive:
        if not archive.is_accepted(_FIND):
            raise PeerUnavailableError(f"{source.ae_title} does not offer Study Root C-FIND to {ae_title}.")
        if not archive.get_retrieve_methods():
            raise PeerUnavailableError(
                f"{source.ae_title} does not let {ae_title} retrieve. Check its settings, and `method`."
            )
        yield archive


class DimseClient:
    """An association with a source, which is opened again once it has ended.

    Orthanc accepts the presentation context of a service that it forbids, and aborts the association on the request.
    """

    def __init__(self, source: Source, sink: ObjectSink) -> None:
        self._source = source
        self._ae_title = sink.settings.ae_title
        self._receiver = SubOperationReceiver(source, sink)
        self._exit_stack = ExitStack()
        self._association = self._exit_stack.enter_context(self._open_association())

    def close(self) -> None:
        """Releases the association."""
        self._exit_stack.close()
        self._receiver.discard_transfers()

    def is_accepted(self, sop_class: str) -> bool:
        """Returns whether the source accepted a presentation context for `sop_class`."""
        return accepts(self._association, sop_class)

    def find(self, level: Level, keys: Keys) -> Matches:
        """Sends a C-FIND."""
        status, identifiers = self._send_request(_FIND, Association.send_c_find, level, keys)
        if status != _SUCCESS and status not in _TRUNCATED_STATUSES:
            raise RequestFailedError(_describe_failure(_FIND, status))
        rows = [{keyword: _get_string(identifier, keyword) for keyword in keys} for identifier in identifiers]
        return Matches(level, rows, is_truncated=status in _TRUNCATED_STATUSES)

    def get_retrieve_methods(self) -> list[Callable[[RetrieveTarget], None]]:
        """Returns C-GET before C-MOVE: its images cannot reach another node that has this AE title."""
        methods = {_GET: self._get, _MOVE: self._move}
        return [method for sop_class, method in methods.items() if self.is_accepted(sop_class)]

    def _get(self, target: RetrieveTarget) -> None:
        self._receiver.refusal = None
        status, _ = self._send_request(_GET, Association.send_c_get, target.level, target.keys)
        if self._receiver.refusal:
            raise RequestFailedError(f"The node refused an object. {self._receiver.refusal}")
        if status != _SUCCESS:
            raise RequestFailedError(_describe_failure(_GET, status))

    def _move(self, target: RetrieveTarget) -> None:
        status, _ = self._send_request(
            _MOVE, Association.send_c_move, target.level, target.keys, move_aet=self._ae_title
        )
        if status == _MOVE_DESTINATION_UNKNOWN:
            error_class = RequestFailedError if self.is_accepted(_GET) else PeerUnavailableError
            raise error_class(f"The source does not know where {self._ae_title} is. Tell it the node's address.")
        if status != _SUCCESS:
            raise RequestFailedError(_describe_failure(_MOVE, status))

    def _open_association(self) -> AbstractContextManager[Association]:
        ae = AE(self._ae_title)
        ae.add_requested_context(_FIND)
        roles = []
        if self._source.method is not RetrieveMethod.GET:
            ae.add_requested_context(_MOVE)
        if self._source.method is not RetrieveMethod.MOVE:
            ae.add_requested_context(_GET)
            _request_storage_contexts(ae)
            roles = [build_role(sop_class, scp_role=True) for sop_class in (*_READABLE_CLASSES, *_OTHER_CLASSES)]
        handlers = [(evt.EVT_CONN_OPEN, self._receiver.on_connection), (evt.EVT_C_STORE, self._receiver.on_store)]
        return open_association(ae, self._source, handlers, roles)

    def _reopen_association(self) -> None:
        self.close()
        try:
            self._association = self._exit_stack.enter_context(self._open_association())
        except PeerUnavailableError as error:  # it counts as an attempt, since this exam may crash the source
            raise ConnectionLostError(str(error)) from None

    def _send_request(
        self, sop_class: str, send: Callable[..., Iterator[_Response]], level: Level, keys: Keys, **options: str
    ) -> tuple[int, list[Dataset]]:
        """Sends a request at low priority. Returns its final status, and the identifiers of its pending responses."""
        if not self._association.is_established:
            self._reopen_association()
        try:
            identifier = _build_identifier(level, keys)
            responses = list(
                send(self._association, identifier, query_model=sop_class, priority=_LOW_PRIORITY, **options)
            )
        except (ValueError, RuntimeError) as error:  # a key that cannot be encoded, or an abort just now
            raise RequestFailedError(f"The request could not be sent: {format_exception_location(error)}.") from None
        *pending_responses, (final_response, _) = responses
        if "Status" not in final_response:
            self._association.join(self._source.timeout_seconds)  # its thread has yet to process the abort
            raise ConnectionLostError(f"The {_SERVICE_NAMES[sop_class]} was aborted or timed out.")
        self._receiver.discard_transfers()
        return final_response.Status, [identifier or Dataset() for _, identifier in pending_responses]


def _request_storage_contexts(ae: AE) -> None:
    for sop_class in _READABLE_CLASSES:
        for syntax in TRANSFER_SYNTAXES:  # each in a context of its own, so that the source need not convert
            ae.add_requested_context(sop_class, syntax)
    for sop_class in _OTHER_CLASSES:
        ae.add_requested_context(sop_class, list(TRANSFER_SYNTAXES))


def _build_identifier(level: Level, keys: Keys) -> Dataset:
    identifier = build_dataset(
        QueryRetrieveLevel=str(level), **{keyword: text or None for keyword, text in keys.items()}
    )
    if not all(text.isascii() for text in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    return identifier


def _get_string(identifier: Dataset, keyword: str) -> str:
    return "\\".join(str(value).strip() for value in get_values(identifier, keyword))


def _describe_failure(sop_class: str, status: int) -> str:
    return f"The source answered the {_SERVICE_NAMES[sop_class]} with status {status:04X}."
