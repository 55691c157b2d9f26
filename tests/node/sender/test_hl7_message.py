"""The ORU^R01 message, as two independent parsers read it."""

from dataclasses import replace
from pathlib import Path

import hl7
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cadnode.errors import CorruptFileError
from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.readings import ImageReading, ReconciliationStatus, Status, StudyReading
from cadnode.intake.header import Header
from cadnode.node.sender.hl7_message import build_result_message, build_withdrawal_message, get_control_id
from cadnode.results.revision import Revision
from cadnode.settings import Destination
from tests.support.findings import MODEL, make_finding
from tests.support.hl7 import parse_observations, read_message
from tests.support.images import STUDY, make_small_mammogram

RIS = Destination(name="ris", protocol="hl7", host="ris", port=2575, receiving_application="RIS^1.2.3^ISO")
SCORES = ("STATUS", "EXAM_SCORE", "BREAST_SCORE_R", "BREAST_SCORE_L", "BIRADS_R", "BIRADS_L", "LESIONS")
NOT_READ = "not read"


def make_reading(side, score, searched=tuple(LesionKind)):
    findings = (make_finding(score, point=0),) if score > 0.5 else ()
    assessment = Assessment(findings, 4 if findings else 1, score, Acquisition.DIGITAL, searched)
    return ImageReading("", Status.READ, assessment=assessment, laterality=side, view="CC")


def make_unread(side, **fields):
    return ImageReading("", Status.FAILED, "It is damaged.", laterality=side, view="MLO", **fields)


def make_revision(*images, number=1, **attributes):
    images = tuple(replace(image, sop_instance_uid=f"1.{index}") for index, image in enumerate(images))
    header = Header(Path(), make_small_mammogram(**attributes))
    return Revision(
        StudyReading(STUDY, images, MODEL), {image_reading.sop_instance_uid: header for image_reading in images}, number
    )


def build_message(*images, **options):
    return build_result_message(make_revision(*images, **options), RIS)


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ([make_reading("R", 0.02), make_reading("L", 0.91)], ["complete", 0.91, 0.02, 0.91, 1, 4, 1]),
        ([make_reading("R", 0.00002)], ["complete", 0, 0, "no image", 1, "no image", 0]),
        ([make_unread("R"), make_unread("L")], [NOT_READ] * 7),
        (
            [make_reading("R", 0.02), make_reading("L", 0.03), make_unread("L")],
            ["incomplete", NOT_READ, 0.02, NOT_READ, 1, NOT_READ, NOT_READ],
        ),
        ([make_reading("R", 0.91), make_unread("L")], ["incomplete", NOT_READ, 0.91, NOT_READ, 4, NOT_READ, 1]),
        ([make_reading("R", 0.02), make_unread(None)], ["incomplete", *[NOT_READ] * 6]),
        (
            [make_reading("R", 0.02, (LesionKind.MASS,))],
            ["incomplete", NOT_READ, NOT_READ, "no image", NOT_READ, "no image", NOT_READ],
        ),
        ([make_unread("R", standing=ReconciliationStatus.REJECTED)], ["withdrawn", *[NOT_READ] * 6]),
    ],
)
def test_unread_images_never_get_a_low_score(images, expected):
    found = parse_observations(build_message(*images))
    assert [found[code] for code in SCORES] == expected


def test_the_message_names_the_patient_and_the_exam():
    identity = {"PatientName": "Müller^Anna^B^Dr^Jr", "PatientID": "007", "PatientBirthDate": "19600102"}
    exam = {"AccessionNumber": "A1", "StudyDate": "20250304", "StudyTime": "091500.25"}
    sent = build_message(make_reading("R", 0.1), SpecificCharacterSet="ISO_IR 100", PatientSex="F", **identity, **exam)
    parsed = read_message(sent)
    header, patient, request = (parsed.segment(name) for name in ("MSH", "PID", "OBR"))
    assert [str(header[n]) for n in (3, 5, 9, 10)] == [
        "CADNODE",
        "RIS^1.2.3^ISO",
        "ORU^R01^ORU_R01",
        get_control_id(sent),
    ]
    assert [str(patient[n]) for n in (3, 5, 7, 8)] == ["007^^^CADNODE-DEMO", "Müller^Anna^B^Jr^Dr", "19600102", "F"]
    assert [str(request[n]) for n in (3, 7, 18, 25)] == ["A1", "20250304091500", "A1", "P"]
    assert parse_observations(sent)["STUDY_UID"] == STUDY


def test_a_later_revision_is_a_correction_with_a_control_id_of_its_own():
    first, again, second = (build_message(make_reading("R", 0.1), number=number) for number in (1, 1, 2))
    assert get_control_id(first) == get_control_id(again) != get_control_id(second)
    assert read_message(second)["OBR.F25"] == "C"


def test_withdrawal_has_no_score_and_no_statement_on_missing_views():
    revision = make_revision(make_reading("R", 0.91))
    assert parse_observations(build_result_message(revision, RIS))["MISSING_VIEWS"] == "none"
    observations = parse_observations(build_withdrawal_message(revision, RIS))
    assert [observations[code] for code in (*SCORES, "MISSING_VIEWS")] == ["withdrawn", *[NOT_READ] * 7]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_separators_and_control_characters_are_escaped_and_other_text_is_utf_8():
    message = build_message(make_reading("R", 0.1), PatientID="1|^~&\r\n\x0b\x1cü山2")
    read_message(message)
    backslash_ris = RIS.model_copy(update={"sending_facility": r"C:\temp"})
    assert rb"|C:\E\temp|" in build_result_message(make_revision(make_reading("R", 0.1)), backslash_ris)
    assert r"|1\F\\S\\R\\T\\X0D\\X0A\\X0B\\X1C\ü山2^^^".encode() in message


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.text("A|^~&\r\n\x0b\x1cü", max_size=6))
def test_any_patient_id_stays_one_field(text):
    parsed = hl7.parse(build_message(make_reading("R", 0.1), PatientID=f"1{text}2"))
    assert parsed["PID.F3.R1.C1"] == f"1{text}2"
    assert [str(segment[0]) for segment in parsed][:4] == ["MSH", "PID", "OBR", "OBX"]


@pytest.mark.parametrize("content", [b"", b"MSH", b"MSH|^~\\&|CADNODE", b"MSH|||||", b"\xff\xfe"])
def test_corrupt_message_has_no_control_id(content):
    with pytest.raises(CorruptFileError):
        get_control_id(content)
