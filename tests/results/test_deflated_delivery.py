"""A Segmentation is stored deflated, and is sent deflated only if the destination enables and accepts that."""

import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE, evt

from cadnode.node.sender.c_store import store_files
from cadnode.options import ResultKind
from cadnode.results.dicom.encode import encode_result_objects
from cadnode.settings import Destination
from tests.support.images import make_small_mammogram
from tests.support.peers import find_free_port
from tests.support.revisions import MARKED, encode_and_parse_objects, write_result_objects

IMPLICIT = uid.ImplicitVRLittleEndian
EXPLICIT = uid.ExplicitVRLittleEndian
DEFLATED = uid.DeflatedExplicitVRLittleEndian
NOT_UTF_8 = "Mü-1".encode("latin-1")


@pytest.mark.parametrize(
    ("deflate", "accepted", "expected"),
    [
        (True, [IMPLICIT, EXPLICIT, DEFLATED], DEFLATED),
        (True, [IMPLICIT, EXPLICIT], EXPLICIT),
        (True, [IMPLICIT], IMPLICIT),
        (False, [DEFLATED, IMPLICIT, EXPLICIT], EXPLICIT),
    ],
)
def test_the_pacs_gets_the_same_valid_object_in_each_syntax(revision_factory, tmp_path, deflate, accepted, expected):
    revision = revision_factory((make_small_mammogram(SpecificCharacterSet="ISO_IR 192", PatientID=NOT_UTF_8), MARKED))
    files = write_result_objects(
        tmp_path, list(encode_result_objects(revision, [ResultKind.SEGMENTATION], deflate=True))
    )
    received = tmp_path / "received.dcm"

    def store(event):
        received.write_bytes(event.encoded_dataset())
        return 0

    port = find_free_port()
    pacs = AE("PACS")
    pacs.add_supported_context(uid.SegmentationStorage, accepted)
    pacs.start_server(("127.0.0.1", port), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    destination = Destination(name="pacs", ae_title="PACS", host="127.0.0.1", port=port, deflate=deflate)
    try:
        [send_result] = store_files("CADNODE", destination, files)
    finally:
        pacs.shutdown()
    assert send_result.error_message is None
    result = pydicom.dcmread(received)
    assert result.file_meta.TransferSyntaxUID == expected
    assert result.get_item("PatientID").value == NOT_UTF_8
    [uncompressed] = encode_and_parse_objects(revision, [ResultKind.SEGMENTATION])
    assert (result.SegmentSequence, result.PixelData) == (uncompressed.SegmentSequence, uncompressed.PixelData)
