"""C-STORE statuses, aborts and transfer syntax conversion."""

import pytest
from pydicom.uid import ImplicitVRLittleEndian
from pynetdicom import AE, evt

from cadnode.node.sender.c_store import store_files
from cadnode.settings import Destination
from tests.support.images import make_small_mammogram, save, set_raw_attribute
from tests.support.peers import find_free_port


def test_each_file_gets_the_result_of_its_status_even_after_an_abort(tmp_path, pacs):
    expected_error_codes = {
        0x0111: None,
        0xB007: None,
        None: "deferred",
        0xB00F: "deferred",
        0xA700: "outage",
        0xA770: "study_refused",
        0xA77A: "deferred",
        0xA77B: "study_refused",
        0x0122: "sop_class_refused",
        0xFE00: "refused",
    }
    statuses = iter(expected_error_codes)
    pacs.start().respond = lambda event: next(statuses) or event.assoc.abort()
    files = save(tmp_path, make_small_mammogram()) * len(expected_error_codes)
    results = store_files("CADNODE", Destination(name="pacs", **pacs.address), files)
    assert [result.error_code for result in results] == list(expected_error_codes.values())


def test_rejected_association_is_an_outage(tmp_path, pacs):
    pacs.start()._ae.require_called_aet = True
    destination = Destination(name="pacs", **pacs.address | {"ae_title": "OTHER"})
    results = store_files("CADNODE", destination, save(tmp_path, make_small_mammogram()) * 2)
    assert [(result.error_code, "rejected" in result.error_message) for result in results] == [("outage", True)] * 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_conversion_keeps_a_patient_id_that_is_invalid_in_its_character_set(tmp_path):
    image = set_raw_attribute(make_small_mammogram(SpecificCharacterSet="ISO_IR 192"), "PatientID", b"M\xdcLLER")
    received = []

    def on_store(event):
        received.append(event.dataset.get_item("PatientID").value)
        return 0

    ae = AE("PACS")
    ae.add_supported_context(image.SOPClassUID, ImplicitVRLittleEndian)
    destination = Destination(name="pacs", ae_title="PACS", host="127.0.0.1", port=find_free_port())
    ae.start_server((destination.host, destination.port), block=False, evt_handlers=[(evt.EVT_C_STORE, on_store)])
    try:
        [send_result] = store_files("CADNODE", destination, save(tmp_path, image))
    finally:
        ae.shutdown()
    assert send_result.error_message is None
    assert received == [b"M\xdcLLER"]
