"""STOW-RS against a service that misbehaves."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import DeflatedExplicitVRLittleEndian, MammographyCADSRStorage

from cadnode.node.sender.stow_response import classify_response
from cadnode.node.sender.stow_rs import post_files
from cadnode.settings import Destination
from cadnode.settings.values import TlsFiles
from dicom_sr_templates import build_dataset
from tests.support.images import make_small_mammogram, save
from tests.support.peers import find_free_port

FAILED, REFERENCED = "00081198", "00081199"
STORED = build_dataset(ReferencedSOPSequence=[build_dataset(ReferencedSOPInstanceUID="1.9")]).to_json()


def make_failure_response(reason, sequence="FailedSOPSequence"):
    return build_dataset(**{sequence: [build_dataset(FailureReason=reason)]}).to_json()


def make_response(sequence_tag, uid="1.9", **reasons):
    """Returns DICOM JSON without VRs. `reasons` has the keys `warning` or `failure`."""
    tags = {"warning": "00081196", "failure": "00081197"}
    item = {"00081155": {"Value": [uid]}} | {tags[key]: {"Value": [value]} for key, value in reasons.items()}
    return json.dumps({sequence_tag: {"Value": [item]}})


def make_xml_response(sequence_tag, reason=""):
    return (
        '\n<?xml version="1.0"?><NativeDicomModel xmlns="http://dicom.nema.org/PS3.19/models/NativeDICOM">'
        f'<DicomAttribute tag="{sequence_tag}" vr="SQ"><Item number="1">'
        '<DicomAttribute tag="00081155" vr="UI"><Value number="1">1.9</Value></DicomAttribute>'
        f'<DicomAttribute tag="00081197" vr="US"><Value number="1">{reason}</Value></DicomAttribute>'
        "</Item></DicomAttribute></NativeDicomModel>"
    )


@pytest.fixture
def service():
    class StowHandler(BaseHTTPRequestHandler):
        def setup(self):
            if server.tls:
                self.request = server.tls.wrap_socket(self.request, server_side=True)
            super().setup()

        def finish(self):
            super().finish()
            self.request.close()

        def do_POST(self):
            server.body = self.rfile.read(int(self.headers["Content-Length"]))
            server.requests.append((self.path, self.headers["Authorization"]))
            status, body = server.responses.pop(0)
            if status is None:
                self.rfile.read(1 if body == "stall" else 0)
                return
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body.encode())

        def do_GET(self):
            server.queries.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps([{"00080018": {"Value": [uid]}} for uid in server.stored_uids]).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), StowHandler) as server:
        server.requests = []
        server.queries = []
        server.stored_uids = []
        server.tls = None
        server.url = f"http://127.0.0.1:{server.server_port}/web"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "body", "expected_error", "is_refusal"),
    [
        (200, "<html>Please log in</html>", "did not list the object", False),
        (200, json.dumps([1]), "did not list the object", False),
        (202, make_failure_response(0xA700), "A700: it is short of resources", False),
        (409, make_failure_response(0xA700), "A700: it is short of resources", False),
        (409, make_failure_response(0xA7FF, "OtherFailuresSequence"), "A7FF", False),
        (202, make_failure_response(0xC000), "C000: it cannot understand", True),
        (200, make_failure_response(0x0110), "0110", True),
        (202, make_failure_response(None), "did not list the object", True),
        (409, make_failure_response(0x0122), "does not accept this SOP class", True),
        (409, "", "HTTP 409", True),
        (503, "", "HTTP 503", False),
        (401, "", "HTTP 401", False),
        (307, "", "HTTP 307", False),
        (409, make_failure_response(0xA778), "A778: it has other patient attributes", True),
        pytest.param(200, STORED + " " * (1 << 20), "did not list the object", False, id="oversized"),
    ],
)
def test_failure_reason_sets_result_and_next_object_is_sent(
    service, tmp_path, status, body, expected_error, is_refusal
):
    (tmp_path / "token").write_text("s3cret\r\n", "utf-8-sig")
    service.responses = [(status, body), (200, STORED)]
    destination = Destination(name="web", url=service.url, secret_file=tmp_path / "token")
    first, second = post_files(destination, save(tmp_path, make_small_mammogram(SOPInstanceUID="1.9")) * 2)
    assert expected_error in first.error_message
    assert first.is_refusal == is_refusal
    assert second.error_message is None
    assert service.requests == [("/web/studies", "Bearer s3cret")] * 2


@pytest.mark.parametrize(
    ("status", "body", "expected_error_code"),
    [
        (409, make_response(FAILED, failure=45070), None),
        (409, make_response(FAILED, failure=0x0111), None),
        (409, make_response(FAILED, failure="0111"), None),
        (409, make_xml_response(FAILED, 45070), None),
        (202, make_response(REFERENCED, warning=45070), None),
        (202, make_response(REFERENCED, warning=1), None),
        (202, make_response(REFERENCED, warning=0xB000), None),
        (200, make_response("0008114a"), None),
        (200, make_response(REFERENCED).replace("00081155", "00080018"), None),
        (200, make_response(REFERENCED, "1.9\0"), None),
        (200, f"\ufeff[{STORED}]", None),
        (200, make_xml_response(REFERENCED), None),
        (200, json.dumps(json.loads(STORED) | {FAILED: {"Value": [{}]}}), None),
        (409, make_response(FAILED, "1.8", failure=45070), "refused"),
        (409, make_response(FAILED, failure=45071), "deferred"),
        (202, make_response(REFERENCED, warning=45071), "deferred"),
        (409, make_response(FAILED, failure=45063), "refused"),
        (409, make_response(FAILED, failure=0), "refused"),
        (409, make_response(FAILED, failure=0xA770), "study_refused"),
        (409, make_response(FAILED, failure="42752"), "outage"),
        (409, make_xml_response(FAILED, 272), "refused"),
        (503, make_response(FAILED, failure=272), "outage"),
        (200, make_response(FAILED), "refused"),
        (200, make_response("0008119a"), "refused"),
        (200, json.dumps(json.loads(STORED) | json.loads(make_response(FAILED))), "refused"),
        (200, make_response(REFERENCED, failure=0xC000), "refused"),
        (200, make_response(REFERENCED, "1.8"), "deferred"),
        (500, STORED, "deferred"),
        (200, "[" * 5000, "deferred"),
    ],
    ids=lambda value: "body" if len(str(value)) > 20 else value,
)
def test_object_is_stored_only_if_the_response_says_so(status, body, expected_error_code):
    result = classify_response(status, body.encode(), MammographyCADSRStorage, "1.9")
    assert result.error_code == expected_error_code
    assert (result.error_message is None) == (expected_error_code is None)


@given(
    st.recursive(
        st.none() | st.integers() | st.sampled_from(["", "1.8", "zz"]),
        lambda values: (
            st.lists(values, max_size=2)
            | st.dictionaries(
                st.sampled_from(["Value", FAILED, REFERENCED, "00081155", "00081197"]), values, max_size=2
            )
        ),
    )
)
def test_malformed_response_is_an_error_result(content):
    assert classify_response(200, json.dumps(content).encode(), MammographyCADSRStorage, "1.9").error_message


@pytest.mark.parametrize(("stored_uid", "is_stored"), [("1.9", True), ("1.8", False)])
@pytest.mark.parametrize(
    "response",
    [(200, ""), (200, make_response(FAILED)), (409, "Already exists"), (409, make_xml_response(FAILED, 272))],
    ids=["empty", "no_reason", "conflict", "processing_failure"],
)
def test_ambiguous_response_is_verified_by_a_query(service, tmp_path, response, stored_uid, is_stored):
    service.responses, service.stored_uids = [response], [stored_uid]
    files = save(tmp_path, make_small_mammogram(study="1.2", SeriesInstanceUID="1.3", SOPInstanceUID="1.9"))
    [result] = post_files(Destination(name="web", url=service.url), files)
    assert (result.error_message is None) == is_stored
    assert service.queries == ["/web/studies/1.2/series/1.3/instances?SOPInstanceUID=1.9"]


@pytest.mark.parametrize(
    ("response", "may_be_stored"),
    [
        ((None, "close"), True),
        ((None, "stall"), True),
        ((504, ""), True),
        ((409, make_response(FAILED, failure=45071)), True),
        ((503, ""), False),
        ((409, make_response(FAILED, failure=0xA778)), False),
    ],
    ids=["closed", "timeout", "504", "45071", "503", "A778"],
)
def test_failure_states_whether_the_object_may_be_stored(service, tmp_path, response, may_be_stored):
    service.responses = [response]
    files = save(tmp_path, make_small_mammogram(SOPInstanceUID="1.9"))
    timeout_seconds = 0.3 if "stall" in response else 30
    [result] = post_files(Destination(name="web", url=service.url, timeout_seconds=timeout_seconds), files)
    assert result.error_message and result.may_be_stored == may_be_stored
    assert service.queries == []


def test_refused_connection_is_an_outage_that_stores_nothing(tmp_path):
    destination = Destination(name="web", url=f"http://127.0.0.1:{find_free_port()}/web")
    [result] = post_files(destination, save(tmp_path, make_small_mammogram()))
    assert (result.error_code, result.may_be_stored) == ("outage", False)


@pytest.mark.parametrize("deflate", [False, True])
def test_file_is_inflated_unless_deflate_is_set(service, tmp_path, deflate):
    source = make_small_mammogram(SOPInstanceUID="1.9")
    source.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    service.responses = [(200, STORED)]
    [send_result] = post_files(Destination(name="web", url=service.url, deflate=deflate), save(tmp_path, source))
    assert send_result.error_message is None
    assert (DeflatedExplicitVRLittleEndian.encode() in service.body) == deflate
    assert (source.PixelData in service.body) != deflate


def test_tls_requires_mutual_trust(service, tmp_path, certificates, monkeypatch):
    def get_tls_files(name):
        return {"certificate_file": certificates / f"{name}.pem", "key_file": certificates / f"{name}.key"}

    def post(**tls_files):
        destination = Destination(name="web", url=service.url.replace("http:", "https:"), **tls_files)
        [send_result] = post_files(destination, save(tmp_path, make_small_mammogram(SOPInstanceUID="1.9")))
        return send_result.error_message

    ca_file = certificates / "ca.pem"
    service.tls = TlsFiles(**get_tls_files("server"), ca_file=ca_file).create_server_context()
    service.responses = [(200, STORED)]
    monkeypatch.setattr("requests.adapters.DEFAULT_CA_BUNDLE_PATH", str(ca_file))  # ca_file must replace it
    assert "certificate is not trusted" in post(**get_tls_files("client"), ca_file=certificates / "stranger.pem")
    assert "No answer" in post(ca_file=ca_file)
    assert service.requests == []
    assert post(**get_tls_files("client"), ca_file=ca_file) is None
