"""Retrieves the objects of one exam, and verifies that all were stored."""

from collections.abc import Callable
from dataclasses import dataclass

from cadnode.node.retrieval.archive import ConnectionLostError, QueryRetrieveClient, RequestFailedError, RetrieveTarget
from cadnode.node.retrieval.selection import Selection

ListStoredUids = Callable[[], set[str]]  # returns the SOP Instance UIDs that the node has of the exam
_Retrieve = Callable[[RetrieveTarget], None]

# In each round, a method is abandoned after this many consecutive lost connections. A source may abort every request
# of a method that it forbids, so the first round moves on at once. It may also abort only for one corrupt image.
_LOST_CONNECTION_LIMITS = (1, 3)


@dataclass(frozen=True)
class FetchResult:
    """The outcome of one attempt."""

    objects: int  # that the node now has of the exam, without its key object documents
    error_message: str | None = None  # why some are missing


def fetch(archive: QueryRetrieveClient, selection: Selection, list_stored_uids: ListStoredUids) -> FetchResult:
    """Retrieves the missing objects of `selection`, and checks what was stored, since a status is unreliable."""
    attempt = _Attempt(selection, list_stored_uids)
    for lost_connection_limit in _LOST_CONNECTION_LIMITS:
        for retrieve in archive.get_retrieve_methods():
            attempt.request_missing_targets(retrieve, lost_connection_limit)
    return attempt.get_result()


class _Attempt:
    """Requests each target at most once with each method."""

    def __init__(self, selection: Selection, list_stored_uids: ListStoredUids) -> None:
        self._selection = selection
        self._list_stored_uids = list_stored_uids
        self._stored_uids = list_stored_uids()
        self._requests: set[tuple[_Retrieve, RetrieveTarget]] = set()
        self._successful_targets: set[RetrieveTarget] = set()
        self._errors: list[str] = []

    def request_missing_targets(self, retrieve: _Retrieve, lost_connection_limit: int) -> None:
        """Requests the parts, and then single objects, since a corrupt one often aborts the transfer of the rest."""
        lost_connection_count = 0
        for target in (*self._selection.parts, *self._selection.instances):
            if (retrieve, target) in self._requests or not self._is_missing(target):
                continue
            self._requests.add((retrieve, target))
            try:
                retrieve(target)
                self._successful_targets.add(target)
                lost_connection_count = 0
            except RequestFailedError as error:
                self._errors.append(str(error))
                lost_connection_count = lost_connection_count + 1 if isinstance(error, ConnectionLostError) else 0
            self._stored_uids = self._list_stored_uids()
            if lost_connection_count >= lost_connection_limit:
                return

    def get_result(self) -> FetchResult:
        object_count = self._count_objects()
        images = self._selection.images
        if missing_count := sum(map(self._is_missing, images)):
            shortfall = f"The source sent {len(images) - missing_count} of its {len(images)} images."
        elif any(map(self._is_missing, self._selection.key_objects)):
            shortfall = "The source did not send a key object document, which may reject images."
        elif any(map(self._is_missing, self._selection.parts)):
            shortfall = "The source sent only part of the exam." if object_count else "The source sent nothing."
        else:
            return FetchResult(object_count)
        return FetchResult(object_count, " ".join(dict.fromkeys([shortfall, *self._errors])))

    def _is_missing(self, target: RetrieveTarget) -> bool:
        instances = self._selection.parts.get(target, [target])
        if instances is None:
            return target not in self._successful_targets or not self._count_objects()
        return any(instance.sop_instance_uid not in self._stored_uids for instance in instances)

    def _count_objects(self) -> int:
        return len(self._stored_uids - {document.sop_instance_uid for document in self._selection.key_objects})
