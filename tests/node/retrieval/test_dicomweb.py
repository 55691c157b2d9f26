"""QIDO-RS and WADO-RS against a service that misbehaves. The acceptance tests cover Orthanc, which does not."""

import json
import threading
import tracemalloc
from contextlib import suppress
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from pydicom.uid import BreastTomosynthesisImageStorage, JPEGLosslessSV1

from cadnode.node.retrieval.archive import Level, RequestFailedError, RetrieveTarget
from cadnode.node.retrieval.dicomweb import connect
from cadnode.node.retrieval.fetching import FetchResult, fetch
from cadnode.node.retrieval.search import find_day, require_searchable
from cadnode.node.retrieval.selection import select_images
from cadnode.node.sender.send_result import PeerUnavailableError
from cadnode.settings.sources import Source
from dicom_sr_templates import build_dataset
from tests.support.images import STUDY, make_small_mammogram, make_small_views, set_pixels
from tests.support.source import make_sink, matches

LEVELS = {"studies": Level.STUDY, "series": Level.SERIES, "instances": Level.IMAGE}
RETURNED_KEYS = [level.unique_key for level in Level] + ["StudyDate", "AccessionNumber", "Modality", "SOPClassUID"]
MULTIPART = 'multipart/related; type="application/dicom"'
MORE_MATCHES_WARNING = "299 archive: There are 4 additional results that can be requested"


def encode_file(dataset):
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def encode_multipart(datasets):
    parts = [b"--part\r\nContent-Type: application/dicom\r\n\r\n" + encode_file(dataset) for dataset in datasets]
    return b"\r\n".join([*parts, b"--part--"])


class DicomWebHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        steps = url.path.removeprefix("/web/").split("/")
        keys = {LEVELS[name].unique_key: uid for name, uid in zip(steps[::2], steps[1::2], strict=False)}
        self.server.paths.append(url.path)
        self.server.accept_encoding = self.headers["Accept-Encoding"]
        if self.server.fixed_response:
            self.send_body(*self.server.fixed_response)
        elif steps[-1] in LEVELS:
            self.search(LEVELS[steps[-1]], keys | dict(parse_qsl(url.query)))
        else:
            self.retrieve(keys)

    def find_matches(self, keys):
        keys = {keyword: key for keyword, key in keys.items() if keyword[0].isupper()}
        return [
            dataset for dataset in self.server.objects if all(matches(str(dataset.get(k, "")), keys[k]) for k in keys)
        ]

    def search(self, level, keys):
        if self.server.is_azure and "StudyTime" in keys:
            return self.send_body(400, "text/plain", b"")
        if self.server.is_azure and "*" in "".join(keys.values()):  # it is matched literally
            return self.send_body(204, "text/plain", b"")
        found = list({dataset.get(level.unique_key): dataset for dataset in self.find_matches(keys)}.values())
        offset = int(keys.get("offset", 0)) if self.server.paging != "ignored" else 0
        if offset and self.server.paging == "refused":
            return self.send_body(400, "text/plain", b"")
        if self.server.paging == "too large" and len(found) > self.server.cap:
            return self.send_body(413, "text/plain", b"")
        page = [
            build_dataset(**{key: dataset.get(key) for key in RETURNED_KEYS})
            for dataset in found[: self.server.total_cap][offset:][: self.server.cap]
        ]
        self.send_body(200, "application/dicom+json", json.dumps([dataset.to_json_dict() for dataset in page]).encode())

    def retrieve(self, keys):
        datasets = self.find_matches(keys)
        accept_header = self.headers["Accept"]
        is_single_part = accept_header.startswith("application/dicom")
        if not self.server.is_acceptable(accept_header) or (is_single_part and "SOPInstanceUID" not in keys):
            self.send_body(self.server.refusal_status, "text/plain", b"")
        elif any(dataset.SOPInstanceUID == self.server.corrupt_uid for dataset in datasets):
            self.send_body(500, "text/plain", b"")
        elif is_single_part:
            self.send_body(200, "application/dicom", encode_file(datasets[0]))
        else:
            self.send_body(200, f"{MULTIPART}; boundary=part", encode_multipart(datasets))

    def log_message(self, *arguments):
        pass

    def send_body(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Location", "/elsewhere")
        self.send_header("Warning", self.server.warning if body else "")
        self.end_headers()
        with suppress(ConnectionError):  # the client refuses a large object
            self.wfile.write(body)


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), DicomWebHandler) as server:
        server.objects = []
        server.paths = []
        server.cap = None
        server.total_cap = None
        server.paging = "supported"
        server.is_azure = False
        server.warning = ""
        server.is_acceptable = lambda accept_header: True
        server.refusal_status = 406
        server.corrupt_uid = None
        server.fixed_response = None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def stored():
    return set()


@pytest.fixture
def archive(service, stored, tmp_path):
    source = Source(name="web", url=f"http://127.0.0.1:{service.server_port}/web")
    with connect(source, make_sink(tmp_path, stored, max_object_mb=30)) as archive:
        yield archive
    assert not list(tmp_path.glob("incoming/*"))


@pytest.mark.parametrize("paging", ["supported", "ignored", "refused", "too large"])
def test_find_day_finds_all_studies_despite_result_limit(service, archive, paging):
    service.objects = [
        make_small_mammogram(study=f"1.{hour}", StudyDate="20250304", StudyTime=f"{hour}1500") for hour in range(10, 17)
    ]
    service.cap = 3
    service.paging = paging
    found = find_day(archive, date(2025, 3, 4))
    assert found.error_message is None
    assert len(found.studies) == 7


def test_match_without_uid_makes_result_incomplete(service, archive):
    service.objects = [make_small_mammogram(study="", StudyDate="20250304"), make_small_mammogram(StudyDate="20250304")]
    found = find_day(archive, date(2025, 3, 4))
    assert "without a Study Instance UID" in found.error_message
    assert [study["StudyInstanceUID"] for study in found.studies] == [STUDY]


def test_only_the_2d_mammograms_are_fetched(service, archive, stored):
    views = make_small_views(SeriesInstanceUID="1.1")
    service.objects = [
        make_small_mammogram(SeriesInstanceUID="1.2", SOPClassUID=BreastTomosynthesisImageStorage),
        *views,
    ]
    assert fetch(archive, select_images(archive, STUDY, is_by_accession_number=False), lambda: stored) == FetchResult(4)
    assert stored == {view.SOPInstanceUID for view in views}


def test_http_error_for_one_image_does_not_block_others(service, archive, stored):
    service.objects = make_small_views(SeriesInstanceUID="1.1")
    service.corrupt_uid = service.objects[1].SOPInstanceUID
    fetched = fetch(archive, select_images(archive, STUDY, is_by_accession_number=False), lambda: stored)
    assert fetched == FetchResult(3, "The source sent 3 of its 4 images. The source answered with HTTP 500.")


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ((200, "text/html", b"<html>Please log in</html>"), "does not answer as a DICOMweb service"),
        ((200, "application/json", b'{"error": "no"}'), "does not answer as a DICOMweb service"),
        ((302, "text/html", b""), "does not answer as a DICOMweb service"),
        ((401, "text/plain", b""), "HTTP 401. Check its url and credentials"),
        ((404, "text/plain", b""), "HTTP 404. Check its url and credentials"),
        ((500, "text/plain", b""), "HTTP 500. Check that the source lets the node search"),
    ],
)
def test_invalid_search_response_raises_peer_unavailable(service, archive, response, reason):
    service.fixed_response = response
    with pytest.raises(PeerUnavailableError, match=reason):
        require_searchable(archive)
    assert set(service.paths) == {"/web/studies"}


@pytest.mark.parametrize(
    ("options", "expected_count", "may_be_truncated"),
    [
        ({}, 25, False),
        ({"cap": 10}, 25, False),
        ({"cap": 21, "paging": "ignored"}, 21, True),
        ({"total_cap": 21, "warning": MORE_MATCHES_WARNING}, 21, True),
    ],
)
def test_paging_completes_a_day_without_study_time_or_wildcards(
    service, archive, options, expected_count, may_be_truncated
):
    service.objects = [
        build_dataset(StudyInstanceUID=f"1.{number}", StudyDate="20250304", AccessionNumber=str(number))
        for number in range(25)
    ]
    vars(service).update(options, is_azure=True)
    found = find_day(archive, date(2025, 3, 4))
    assert (len(found.studies), found.may_be_truncated) == (expected_count, may_be_truncated)


@pytest.mark.parametrize(
    ("is_acceptable", "refusal_status"),
    [
        (lambda accept_header: "transfer-syntax" not in accept_header, 406),
        (lambda accept_header: "*" not in accept_header, 400),
        (lambda accept_header: JPEGLosslessSV1 in accept_header, 406),
        (lambda accept_header: accept_header == "application/dicom", 406),
        (lambda accept_header: accept_header == "*/*", 415),
    ],
)
def test_other_media_types_are_offered_after_a_refusal(service, archive, stored, is_acceptable, refusal_status):
    service.objects = make_small_views(SeriesInstanceUID="1.1")
    service.is_acceptable = is_acceptable
    service.refusal_status = refusal_status
    assert fetch(archive, select_images(archive, STUDY, is_by_accession_number=False), stored.copy) == FetchResult(4)


def test_refusal_of_every_media_type_is_reported(service, archive, stored):
    service.objects = [make_small_mammogram()]
    service.is_acceptable = lambda accept_header: False
    fetched = fetch(archive, select_images(archive, STUDY, is_by_accession_number=False), stored.copy)
    assert fetched == FetchResult(0, "The source sent 0 of its 1 images. The source answered with HTTP 406.")


def download_study(archive):
    [retrieve] = archive.get_retrieve_methods()
    retrieve(RetrieveTarget(STUDY))


@pytest.mark.parametrize(
    ("content_type", "preamble"),
    [
        ("Multipart/Related;Boundary=part;type=application/dicom", b"\r\n"),
        ('multipart/related; type="application/dicom; transfer-syntax=1.2.840.10008.1.2.1"; boundary="part"', b""),
        ("multipart/related; boundary=part", b"This is a multipart message.\r\n"),
    ],
)
def test_multipart_variants_are_parsed(service, archive, stored, content_type, preamble):
    service.fixed_response = (200, content_type, preamble + encode_multipart(make_small_views()))
    download_study(archive)
    assert len(stored) == 4


@pytest.mark.parametrize(
    ("status", "content_type", "body_slice", "stored_count", "message"),
    [
        (200, f"{MULTIPART}; boundary=part", slice(-100), 3, "ends within an object"),
        (206, f"{MULTIPART}; boundary=part", slice(None), 4, "HTTP 206"),
        (200, f"{MULTIPART}; boundary=other", slice(None), 0, "malformed"),
        (200, 'multipart/related; type="image/jpeg"; boundary=part', slice(None), 0, "Content-Type other than"),
        (200, "text/html", slice(None), 0, "Content-Type other than"),
    ],
)
def test_invalid_response_fails_and_keeps_only_complete_objects(
    service, archive, stored, status, content_type, body_slice, stored_count, message
):
    service.fixed_response = (status, content_type, encode_multipart(make_small_views())[body_slice])
    with pytest.raises(RequestFailedError, match=message):
        download_study(archive)
    assert len(stored) == stored_count


def test_download_does_not_accept_http_compression(service, archive):
    service.objects = [make_small_mammogram()]
    download_study(archive)
    assert service.accept_encoding == "identity"


def serve_large_image(service, size_mb):
    image = set_pixels(make_small_mammogram(), np.zeros((512 * size_mb, 1024), np.uint16))
    service.fixed_response = (200, f"{MULTIPART}; boundary=part", encode_multipart([image]))


def test_download_memory_is_less_than_object_size(service, archive, stored):
    serve_large_image(service, size_mb=24)
    tracemalloc.start()
    try:
        download_study(archive)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(stored) == 1
    assert peak_bytes < 8 << 20


def test_object_past_max_object_mb_is_refused(service, archive, stored):
    serve_large_image(service, size_mb=31)
    with pytest.raises(RequestFailedError, match=r"larger than receiver\.max_object_mb, 30"):
        download_study(archive)
    assert not stored
