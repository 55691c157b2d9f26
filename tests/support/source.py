"""A Query/Retrieve SCP with configurable faults."""

import json
from fnmatch import fnmatchcase

from pydicom import Dataset
from pydicom.uid import BreastTomosynthesisImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE, StoragePresentationContexts, build_context, evt
from pynetdicom.sop_class import (
    StudyRootQueryRetrieveInformationModelFind,
    StudyRootQueryRetrieveInformationModelGet,
    StudyRootQueryRetrieveInformationModelMove,
)

from cadnode.intake.attributes import get_values
from cadnode.node.pynetdicom_patches import set_socket_limits
from cadnode.node.retrieval.archive import Level, ObjectSink
from cadnode.settings import ReceiverSettings
from cadnode.store.data_directory import DataDirectory
from tests.support.images import make_small_mammogram
from tests.support.peers import find_free_port

PENDING = 0xFF00
UNABLE_TO_PROCESS = 0xC000
SERVICES = {"get": StudyRootQueryRetrieveInformationModelGet, "move": StudyRootQueryRetrieveInformationModelMove}
OPTIONAL_KEYS = {"ModalitiesInStudy", "SOPClassUID", "NumberOfStudyRelatedSeries", "NumberOfSeriesRelatedInstances"}


def make_source_settings(**keys):
    return "[[sources]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def make_sink(directory, stored_uids, **receiver_settings):
    """A sink that only adds each object's SOP Instance UID to the set `stored_uids`."""
    data_directory = DataDirectory(directory)
    data_directory.prepare()
    settings = ReceiverSettings(min_free_gb=0, **receiver_settings)
    return ObjectSink(data_directory, settings, lambda path, sha256, uid: stored_uids.add(uid))


def make_tomosynthesis_objects(**attributes):
    """A synthetic 2D view of L CC and its volume, both of the tomosynthesis class."""
    synthetic_view, volume = (
        make_small_mammogram(
            SOPClassUID=BreastTomosynthesisImageStorage,
            ImageType=["DERIVED", "PRIMARY", "TOMOSYNTHESIS", image_type],
            **attributes,
        )
        for image_type in ("GENERATED_2D", "NONE")
    )
    synthetic_view.NumberOfFrames = 1
    volume.NumberOfFrames = 2
    volume.PixelData *= 2
    return [synthetic_view, volume]


def matches(value, key):
    """Range, wild card and single value matching (PS3.4 C.2.2.2)."""
    low, dash, high = key.partition("-")
    if dash and low.isdigit() and high.isdigit():
        return low <= value <= high
    return not key or any(fnmatchcase(alternative, key) for alternative in value.split("\\"))


class FaultySource:
    def __init__(self, objects=(), services=("get", "move")):
        self.objects = list(objects)
        self.port = find_free_port()
        self.address = {"name": "archive", "ae_title": "ARCHIVE", "host": "127.0.0.1", "port": self.port}
        self.node_port = None  # where C-MOVE sends to
        self.cap = None
        self.status_when_capped = 0
        self.ignored_keys = set()
        self.refused_keys = set()
        self.refused_levels = set()
        self.choose = lambda objects, level: objects  # filters the matching objects before they are sent
        self.aborting_uids = set()  # the association is aborted instead of sending one of these objects
        self.aborting_keys = set()  # and instead of responding to a query with one of these keys
        self.response_overrides = {}  # values that replace the stored ones in C-FIND responses
        self.sent = []
        self.ae = AE("ARCHIVE")
        self.ae.add_supported_context(StudyRootQueryRetrieveInformationModelFind)
        for service in services:
            self.ae.add_supported_context(SERVICES[service])
        for context in StoragePresentationContexts:
            self.ae.add_supported_context(context.abstract_syntax, ExplicitVRLittleEndian, True, True)

    def start(self):
        handlers = [(evt.EVT_C_FIND, self._find), (evt.EVT_C_GET, self._send), (evt.EVT_C_MOVE, self._move)]
        handlers.append((evt.EVT_CONN_OPEN, lambda event: set_socket_limits(event.assoc, 60)))
        self.ae.start_server(("127.0.0.1", self.port), block=False, evt_handlers=handlers)
        return self

    def stop(self):
        self.ae.shutdown()

    def _get_value(self, dataset, keyword):
        of_study = [stored for stored in self.objects if stored.StudyInstanceUID == dataset.StudyInstanceUID]
        if keyword == "ModalitiesInStudy":
            return "\\".join(sorted({stored.Modality for stored in of_study}))
        if keyword == "NumberOfStudyRelatedSeries":
            return str(len({stored.SeriesInstanceUID for stored in of_study}))
        if keyword == "NumberOfSeriesRelatedInstances":
            return str(sum(stored.SeriesInstanceUID == dataset.SeriesInstanceUID for stored in of_study))
        return "\\".join(map(str, get_values(dataset, keyword)))

    def _get_keys(self, query):
        ignored = {"QueryRetrieveLevel", "SpecificCharacterSet", *self.ignored_keys}
        return {element.keyword: str(element.value or "") for element in query if element.keyword not in ignored}

    def _list_matches(self, query):
        keys = self._get_keys(query).items()
        return [
            stored for stored in self.objects if all(matches(self._get_value(stored, name), key) for name, key in keys)
        ]

    def _find(self, event):
        query = event.identifier
        if self.aborting_keys & set(self._get_keys(query)):
            event.assoc.abort()
            return
        if query.QueryRetrieveLevel in self.refused_levels or self.refused_keys & set(self._get_keys(query)):
            yield UNABLE_TO_PROCESS, None
            return
        unique_key = Level(query.QueryRetrieveLevel).unique_key
        found = list({stored.get(unique_key): stored for stored in self._list_matches(query)}.values())
        for stored in found[: self.cap]:
            response = Dataset()
            for keyword in self._get_keys(query):
                setattr(response, keyword, self.response_overrides.get(keyword, self._get_value(stored, keyword)))
            yield PENDING, response
        if self.cap and len(found) > self.cap:
            yield self.status_when_capped, None

    def _send(self, event):
        selected = self.choose(self._list_matches(event.identifier), event.identifier.QueryRetrieveLevel)
        yield len(selected)
        for stored in selected:
            if stored.SOPInstanceUID in self.aborting_uids:
                event.assoc.abort()
                return
            self.sent.append(stored.SOPInstanceUID)
            yield PENDING, stored

    def _move(self, event):
        if self.node_port is None:
            yield None, None
            return
        contexts = [
            build_context(uid, ExplicitVRLittleEndian) for uid in {stored.SOPClassUID for stored in self.objects}
        ]
        yield "127.0.0.1", self.node_port, {"contexts": contexts, "ae_title": event.move_destination}
        yield from self._send(event)
