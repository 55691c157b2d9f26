"""Consecutive requests on one association."""

import threading
import time
from dataclasses import replace

from pynetdicom.dimse import DIMSEServiceProvider

from cadnode.node.retrieval.archive import Level, RetrieveTarget
from cadnode.node.retrieval.dimse import connect
from cadnode.settings.sources import Source
from tests.support.images import STUDY, make_small_mammogram
from tests.support.source import FaultySource, make_sink


class SlowWakingEvent(threading.Event):
    """Delays the reactor thread after its pause, while pynetdicom still takes it for paused."""

    def wait(self, timeout=None):
        is_set = super().wait(timeout)
        time.sleep(0.1)
        return is_set


def test_reactor_thread_does_not_consume_response_of_later_request(monkeypatch, tmp_path):
    get_message = DIMSEServiceProvider.get_msg

    def get_message_late(self, block=False):
        time.sleep(0.2 if block else 0)
        return get_message(self, block)

    monkeypatch.setattr(DIMSEServiceProvider, "get_msg", get_message_late)
    image = make_small_mammogram()
    source = FaultySource([image]).start()
    stored_uids = set()
    try:
        with connect(Source(**source.address, timeout_seconds=10), make_sink(tmp_path, stored_uids)) as archive:
            checkpoint = SlowWakingEvent()
            checkpoint.set()
            archive._association._reactor_checkpoint = checkpoint
            results = [list(archive.find(Level.STUDY, {"StudyInstanceUID": ""}).found) for _ in range(4)]
            archive.get_retrieve_methods()[0](RetrieveTarget(STUDY))
    finally:
        source.stop()
    assert results == [[STUDY]] * 4
    assert stored_uids == {image.SOPInstanceUID}


def test_c_get_leaves_no_marker_that_a_crash_would_turn_into_a_failure(tmp_path):
    markers = []
    sink = replace(
        make_sink(tmp_path, set()), store_object=lambda *_: markers.append(list(tmp_path.glob("transfers/*")))
    )
    source = FaultySource([make_small_mammogram()]).start()
    try:
        with connect(Source(**source.address), sink) as archive:
            archive.get_retrieve_methods()[0](RetrieveTarget(STUDY))
    finally:
        source.stop()
    assert markers == [[]]


def test_association_proposes_large_pdus(tmp_path):
    source = FaultySource().start()
    try:
        with connect(Source(**source.address), make_sink(tmp_path, set())):
            assert [association.requestor.maximum_length for association in source.ae.active_associations] == [1 << 20]
    finally:
        source.stop()
