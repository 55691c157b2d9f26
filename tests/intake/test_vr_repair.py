"""An element with a wrong VR changes no reading, and never reaches a result object."""

import copy
import struct
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import DataElement, Dataset, dcmread
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import STR_VR

from cadnode.findings.mammogram import Mammogram
from cadnode.intake.header import read_header
from cadnode.intake.load import build_dataset_header, load_mammogram
from cadnode.options import ResultKind
from cadnode.results.dicom.encode import ResultObject, encode_result_objects
from cadnode.results.dicom.patient_study import extract_identity
from cadnode.results.dicom.rejection_note import build_rejection_note
from dicom_sr_templates import build_dataset
from tests.support import validators
from tests.support.images import make_lut_sequence, make_small_mammogram, save, set_raw_attribute
from tests.support.peers import require_executable, run
from tests.support.revisions import MARKED, make_revision, write_result_objects

pytestmark = pytest.mark.filterwarnings("ignore")

SOURCE = make_small_mammogram(
    SpecificCharacterSet="ISO_IR 192",
    PatientName="Müller^Åsa",
    StudyDescription="Früherkennung",
    NumberOfFrames=1,
    OtherPatientIDsSequence=[build_dataset(PatientID="N1", TypeOfPatientID="TEXT")],
)
KEYWORDS = [element.keyword for element in SOURCE if element.keyword not in ("SpecificCharacterSet", "PixelData")]
EMPTY_ITEM = struct.pack("<HHI", 0xFFFE, 0xE000, 0)
WRONG_VRS = ["OB", "UN", *sorted(vr.value for vr in STR_VR)]


@pytest.fixture(scope="module")
def valid_path(tmp_path_factory):
    [path] = save(tmp_path_factory.mktemp("vr"), copy.deepcopy(SOURCE))
    return path


def write_elements(valid_path, changes):
    """Returns the header of a copy of `valid_path` with `changes`: a VR and bytes, or None for the same, by keyword."""
    dataset = dcmread(valid_path)
    for keyword, (vr, value) in changes.items():
        stored = dataset.get_item(keyword, keep_deferred=True).value if value is None else value
        set_raw_attribute(dataset, keyword, stored or b"", vr)
    path = valid_path.with_name("changed.dcm")
    dataset.save_as(path)
    return read_header(path)


def assert_is_read_alike(header, expected_header):
    actual, expected = load_mammogram(header), load_mammogram(expected_header)
    for field in fields(Mammogram):
        assert np.array_equal(getattr(actual, field.name), getattr(expected, field.name)), field.name
    assert extract_identity(header) == extract_identity(expected_header)
    assert header.sop_instance_uid == expected_header.sop_instance_uid


@pytest.mark.parametrize("vr", ["LO", "CS", "LT", "UT", "OB", "OW", "UN"])
def test_right_bytes_under_a_wrong_vr_are_read_alike(valid_path, vr):
    assert_is_read_alike(write_elements(valid_path, dict.fromkeys(KEYWORDS, (vr, None))), read_header(valid_path))


@given(st.dictionaries(st.sampled_from(KEYWORDS), st.sampled_from(WRONG_VRS), min_size=1))
def test_any_mix_of_wrong_vrs_is_read_alike(valid_path, vrs):
    header = write_elements(valid_path, {keyword: (vr, None) for keyword, vr in vrs.items()})
    assert_is_read_alike(header, read_header(valid_path))


@pytest.mark.parametrize(
    ("keyword", "vr", "value"),
    [
        ("ImagerPixelSpacing", "FD", struct.pack("<2d", 0.2, 0.2)),
        ("ImagerPixelSpacing", "FL", struct.pack("<2f", 0.2, 0.2)),
        ("ImagerPixelSpacing", "FD", b"0.2\\0.2 "),
        ("ImagerPixelSpacing", "ST", b"0,2\\0,2"),
        ("WindowCenter", "US", struct.pack("<H", 2048)),
        ("WindowWidth", "US", b"4096"),
        ("Rows", "IS", b"128"),
        ("Columns", "UL", struct.pack("<I", 128)),
        ("BitsStored", "LO", b"12"),
        ("BitsAllocated", "DS", b"16.0"),
        ("PixelRepresentation", "UL", b"\0\0"),
        ("PatientID", "UI", b"PHANTOM\0"),
        ("PatientID", "US", b"PHANTOM\0\0\0"),
        ("PatientName", "US", "Müller^Åsa".encode()),
        ("VOILUTSequence", "LO", b"NONE"),
        ("PixelData", "UN", None),
    ],
)
def test_value_that_is_encoded_in_another_vr_is_read_alike(valid_path, keyword, vr, value):
    assert_is_read_alike(write_elements(valid_path, {keyword: (vr, value)}), read_header(valid_path))


@pytest.mark.parametrize("is_implicit", [False, True])
@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("DeidentificationMethodCodeSequence", b"Header scrubber"),
        ("IssuerOfAccessionNumberSequence", b"12345678"),
        ("IssuerOfPatientIDQualifiersSequence", EMPTY_ITEM),
        ("BiopsyTargetSequence", b"removed text"),
        ("ReferringPhysicianName", EMPTY_ITEM),
    ],
)
def test_sequence_mismatch_without_a_vr_label_counts_as_absent(valid_path, keyword, value, is_implicit):
    header = write_elements(valid_path, {keyword: ("UN", value)})
    if is_implicit:
        assert run(require_executable("dcmconv"), "+ti", header.path, header.path).returncode == 0
        header = read_header(header.path)
    assert_is_read_alike(header, read_header(valid_path))


def test_dataset_is_repaired_in_a_copy_and_at_any_depth():
    source = make_small_mammogram(VOILUTSequence=make_lut_sequence(np.arange(4096) * 16))
    expected = build_dataset_header(source, "valid")
    source.add(DataElement("ImagerPixelSpacing", "LT", "0.2\\0.2"))
    source.VOILUTSequence[0].add(DataElement("LUTDescriptor", "IS", [4096, 0, 16]))
    source.ViewCodeSequence[0].add(DataElement("CodeValue", "OB", b"R-10242 "))
    assert_is_read_alike(build_dataset_header(source, "changed"), expected)
    assert source["ImagerPixelSpacing"].VR == "LT"


def test_elements_that_cannot_be_converted_are_omitted_from_every_result(tmp_path):
    other_id = build_dataset(PatientID="N1", TypeOfPatientID="TEXT")
    other_id.add(DataElement("IssuerOfPatientIDQualifiersSequence", "LO", "removed"))
    issuer = Dataset()
    issuer.add(DataElement("LocalNamespaceEntityID", "LO", "RIS"))
    issuer.private_block(0x0009, "VENDOR", create=True).add_new(0x01, "LO", "removed")
    source = make_small_mammogram(
        PatientIdentityRemoved="YES", OtherPatientIDsSequence=[other_id], IssuerOfAccessionNumberSequence=[issuer]
    )
    for keyword, vr, value in [
        ("DeidentificationMethodCodeSequence", "LO", "removed"),
        ("IssuerOfPatientIDQualifiersSequence", "OB", b"removed "),
        ("ReferringPhysicianName", "SQ", [build_dataset(CodeMeaning="removed")]),
        ("StudyDescription", "LT", "removed\r\nline"),
        ("TypeOfPatientID", "LO", "removed"),
        ("AccessionNumber", "UL", 70_000),
        ("PatientName", "LO", "Doe^Jane"),
    ]:
        source.add(DataElement(keyword, vr, value))
    revision = make_revision(tmp_path / "images", (source, MARKED))
    paths = write_result_objects(tmp_path / "results", list(encode_result_objects(revision, list(ResultKind))))
    note = ResultObject.from_dataset("note", "", build_rejection_note(revision, [read_header(paths[0])]))
    for path in paths + write_result_objects(tmp_path / "results", [note]):
        result = dcmread(path)
        assert b"removed" not in path.read_bytes()
        assert all(element.VR in dictionary_VR(element.tag) for element in result.iterall())
        assert (result.PatientName, result.AccessionNumber, result.ReferringPhysicianName) == ("Doe^Jane", "70000", "")
        assert result.IssuerOfAccessionNumberSequence[0].LocalNamespaceEntityID == "RIS"
        assert validators.list_dicom3tools_errors(path) == []
    implicit_path = tmp_path / "implicit.dcm"
    assert run(require_executable("dcmconv"), "+ti", paths[0], implicit_path).returncode == 0
    assert validators.list_dcmtk_errors(implicit_path) == []
