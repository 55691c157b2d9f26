"""A corrupt header gives a reading or a reason, and never an unexpected exception."""

import re
import struct
import traceback
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydicom.datadict import tag_for_keyword
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

import cadnode
from cadnode.errors import CadnodeError, CorruptFileError
from cadnode.intake.header import read_header
from cadnode.intake.limits import LimitExceededError
from cadnode.options import ResultKind
from cadnode.pipeline.image import try_read_image
from cadnode.pipeline.study import assemble_study
from cadnode.results.dicom.encode import encode_result_objects
from cadnode.results.tables.exam import describe_exam
from dicom_sr_templates import build_dataset
from tests.support.corrections import add_mass
from tests.support.fixed_delay import FixedDelayReader
from tests.support.images import make_lut_sequence, make_small_mammogram, save

pytestmark = pytest.mark.filterwarnings("ignore")

PACKAGE = Path(cadnode.__file__).parent
PIXEL_DATA = b"\xe0\x7f\x10\x00"
ITEM_DELIMITER = b"\xfe\xff\x0d\xe0"
NESTED_KEYWORDS = ("LUTDescriptor", "LUTData", "CodeValue", "CodingSchemeDesignator", "TypeOfPatientID")
MALFORMED_VALUES = [  # VR and bytes
    ("LO", b""),
    ("LO", b"a\\b\\cd"),
    ("DS", b"1e300\\1e-300"),
    ("DS", b"-1\\nan\\0.5"),
    ("UL", struct.pack("<I", 70_000)),
    ("SL", struct.pack("<3i", 4, -70_000, -1)),
    ("UL", b"\x01\x02"),
    ("OB", b"\xff\x1b"),
    ("SQ", struct.pack("<HHIHH2sH2x", 0xFFFE, 0xE000, 10, 0x0028, 0x0010, b"UL", 2)),
]


def list_referenced_keywords():
    """The DICOM keywords that are string literals in the packages which read headers."""
    files = [file for name in ("intake", "pipeline", "results") for file in (PACKAGE / name).rglob("*.py")]
    words = {word for file in files for word in re.findall(r'"([A-Z]\w+)"', file.read_text())}
    return sorted(word for word in words.union(NESTED_KEYWORDS) if tag_for_keyword(word))


KEYWORDS = list_referenced_keywords()


@pytest.fixture(scope="module")
def valid_content(tmp_path_factory):
    source = make_small_mammogram(
        SOPInstanceUID="1.2.3.4.5.6",
        SeriesInstanceUID="1.7.7",
        StudyDate="20260101",
        OtherPatientIDsSequence=[build_dataset(PatientID="2", TypeOfPatientID="TEXT")],
        VOILUTSequence=make_lut_sequence([0, 0, 0, 65535], first=1100),
    )
    for element in source:
        if element.VR == "SQ":
            element.is_undefined_length = element.value[0].is_undefined_length_sequence_item = True
    [path] = save(tmp_path_factory.mktemp("fuzz"), add_mass(source))
    return path.read_bytes()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODEL_SECONDS", "0")
        yield tmp_path_factory.mktemp("fuzz") / "corrupt.dcm"


def override_element(content, keyword, vr, value):
    """Appends an element to the data set or item that has `keyword`. pydicom keeps the last of equal tags."""
    tag = struct.pack("<HH", *divmod(tag_for_keyword(keyword), 1 << 16))
    is_nested = keyword in NESTED_KEYWORDS
    offset = content.index(ITEM_DELIMITER, content.index(tag)) if is_nested else content.index(PIXEL_DATA)
    length = struct.pack("<2xI" if vr in EXPLICIT_VR_LENGTH_32 else "<H", len(value))
    return content[:offset] + tag + vr.encode() + length + value + content[offset:]


def process_file(path, content, kinds):
    """Runs the pipeline without `read_image`, which would turn any exception into a failed reading."""
    path.write_bytes(content)
    try:
        header = read_header(path)
    except CorruptFileError as reason:
        cause = reason.__context__  # read_header also converts any exception, which only a library may have raised
        if cause and not isinstance(cause, CadnodeError | LimitExceededError):
            assert not Path(traceback.extract_tb(cause.__traceback__)[-1].filename).is_relative_to(PACKAGE), repr(cause)
        return None
    reader = FixedDelayReader()
    image, _ = try_read_image(reader, header)
    revision = assemble_study([(header, image)], reader)
    assert revision.fingerprint
    assert describe_exam(header, {}).study_instance_uid == revision.reading.study_instance_uid
    results = list(encode_result_objects(revision, kinds))
    assert len(results) >= min(2, len(kinds)) or not header.is_image
    return revision


def test_unmodified_file_is_read_and_marked(path, valid_content):
    assert process_file(path, valid_content, []).shown


@pytest.mark.slow
@pytest.mark.parametrize(("vr", "value"), MALFORMED_VALUES, ids=range(len(MALFORMED_VALUES)))
def test_malformed_value_in_any_attribute_raises_no_unexpected_exception(path, valid_content, vr, value):
    errors = {}
    for keyword in KEYWORDS:
        try:
            process_file(path, override_element(valid_content, keyword, vr, value), [])
        except Exception:
            errors[keyword] = traceback.format_exc(-2)
    assert errors == {}


@pytest.mark.slow
@given(
    changes=st.lists(st.tuples(st.sampled_from(KEYWORDS), st.sampled_from(MALFORMED_VALUES)), min_size=3, max_size=6)
)
@example(changes=[("PixelSpacing", ("DS", b"1e300\\1e-300"))])
@example(changes=[("Rows", ("DS", b"1e300 "))])
@example(changes=[("LUTDescriptor", ("SL", struct.pack("<3i", 4, -70_000, 16)))])
def test_result_objects_are_built_despite_malformed_values(path, valid_content, changes):
    for keyword, (vr, value) in changes:
        valid_content = override_element(valid_content, keyword, vr, value)
    process_file(path, valid_content, set(ResultKind) - {ResultKind.SUMMARY_IMAGE})


@pytest.mark.slow
@given(
    changes=st.dictionaries(st.integers(132, 1020), st.just(ord("\\")) | st.integers(0, 255), min_size=1, max_size=4)
)
def test_result_objects_are_built_despite_corrupt_bytes(path, valid_content, changes):
    content = bytearray(valid_content)
    for offset, byte in changes.items():
        content[offset] = byte
    process_file(path, content, list(ResultKind))
