from contextlib import suppress
from dataclasses import replace
from functools import cache
from io import BytesIO

import pydicom
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from pydicom.sr.coding import Code

import dicom_sr_templates as sr
from dicom_sr_templates import codes
from tests.support import validators
from tests.support.images import make_mammogram

ALGORITHM = sr.Algorithm("finder", "1", ("threshold 0.5",))
CC, MLO = (
    sr.Image(
        sop_class_uid="1.2.840.10008.5.1.4.1.1.1.2",
        sop_instance_uid=uid,
        series_instance_uid="1.5",
        laterality=codes.LEFT_BREAST,
        view=view,
        study_date="20260101",
        horizontal_spacing_mm=0.07,
        vertical_spacing_mm=0.1,
        size=(1000, 2000),
    )
    for uid, view in (("1.1", codes.CRANIO_CAUDAL), ("1.2", codes.MEDIO_LATERAL_OBLIQUE))
)
POINTS = (sr.OperatingPoint("default", 0.25, 85), sr.OperatingPoint("sensitive", 1, 95))
DETECTION = sr.Performed(type=codes.DENSITY, algorithm=ALGORITHM, image_uids=("1.1", "1.2"), operating_points=POINTS)
MASS = sr.Finding(type=codes.DENSITY, algorithm=ALGORITHM, image_uid="1.1", center=(5, 6))
COMPOSITE = sr.CompositeFeature(
    type=codes.BREAST_MASS, algorithm=ALGORITHM, findings=(MASS, replace(MASS, image_uid="1.2")), certainty_percent=80
)
CLUSTER = replace(MASS, type=codes.CALCIFICATION_CLUSTER, calcifications=7)
COMPOSITION = sr.Composition(
    category=codes.COMPOSITIONS["c"], algorithm=ALGORITHM, image_uid="1.2", breast_outline=((0, 0), (9, 5), (0, 9))
)
DENSITY = sr.CalculatedValue(
    Code("112191", "DCM", "Breast tissue density"), 31.5, codes.PERCENT, codes.TWO_DIMENSIONAL_METHOD, codes.LEFT_BREAST
)

points = st.tuples(st.floats(0, 1000, width=32), st.floats(0, 2000, width=32))
findings = st.builds(
    replace,
    st.sampled_from([MASS, replace(MASS, rendering_intent=sr.RenderingIntent.OPTIONAL, operating_point=1)]),
    image_uid=st.sampled_from(["1.1", "1.2"]),
    center=points,
    outline=st.just(()) | st.lists(points, min_size=3, max_size=8).map(tuple),
    certainty_percent=st.none() | st.integers(0, 1000).map(lambda n: n / 10),
    long_axis_mm=st.none() | st.integers(0, 999).map(lambda n: n / 10),
    shape=st.none() | st.sampled_from(list(codes.SHAPES.values())),
    margins=st.lists(st.sampled_from(list(codes.MARGIN_TYPES.values())), max_size=2).map(tuple),
    tracking_identifier=st.none() | st.text("aé乳<\\", min_size=1),
)


def make_report(**changes):
    return sr.MammographyCadReport(**{"images": (CC, MLO), "detections": (DETECTION,)} | changes)


def write_and_parse(original):
    buffer = BytesIO()
    sr.write_report(original, make_mammogram()).save_as(buffer, enforce_file_format=True)
    return pydicom.dcmread(BytesIO(buffer.getvalue()))


@given(
    st.lists(findings | st.sampled_from([COMPOSITE, CLUSTER]), max_size=4), st.sampled_from(list(codes.BIRADS.values()))
)
def test_report_survives_round_trip(marks, category):
    impression = sr.Impression(ALGORITHM, (sr.Assessment(category, codes.LEFT_BREAST),), "text", (DENSITY,))
    original = make_report(marks=tuple(marks), impression=impression, compositions=(COMPOSITION,))
    assert sr.read_report(write_and_parse(original)) == original


def test_write_report_copies_identity_and_text_survives_transcoding(tmp_path):
    original = make_report(marks=(replace(MASS, tracking_identifier="Herd für Åsa"),))
    source = make_mammogram(
        SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Åsa", AccessionNumber="A1", PatientSex=None
    )
    document = sr.write_report(original, source)
    document.SpecificCharacterSet = "ISO_IR 100"
    document.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    document.save_as(tmp_path / "report.dcm")
    reloaded = pydicom.dcmread(tmp_path / "report.dcm")
    assert sr.read_report(reloaded) == original
    assert (reloaded.PatientName, reloaded.AccessionNumber, reloaded.PatientSex) == ("Müller^Åsa", "A1", "")


def test_the_root_items_are_in_the_templates_order():
    names = [item.ConceptNameCodeSequence[0].CodeValue for item in write_and_parse(make_report()).ContentSequence]
    assert names == ["121049", "111028", "111017", "111064", "111065"]


@pytest.mark.slow
def test_a_composite_and_other_lesion_types_pass_the_validators(tmp_path):
    other_findings = [
        replace(MASS, type=kind) for kind in (codes.ARCHITECTURAL_DISTORTION, codes.CALCIFICATION_CLUSTER)
    ]
    path = tmp_path / "report.dcm"
    write_and_parse(make_report(marks=(COMPOSITE, *other_findings))).save_as(path)
    assert validators.list_dcmtk_errors(path) + validators.list_dicom3tools_errors(path) == []
    assert validators.list_pixelmed_errors([path]) == []


@pytest.mark.parametrize(
    ("build", "rule"),
    [
        (lambda: replace(MASS, certainty_percent=150), "between 0 and 100"),
        (lambda: replace(MASS, type=codes.BREAST_MASS), "in one view"),
        (lambda: replace(DENSITY, value=float("nan")), "finite"),
        (lambda: replace(MASS, calcifications=3), "only a cluster"),
        (lambda: replace(CLUSTER, shape=codes.SHAPES["oval"]), "only a density"),
        (lambda: make_report(compositions=(replace(COMPOSITION, image_uid="1.3"),)), "in the library"),
        (lambda: replace(MASS, operating_point=1), "only optional"),
        (lambda: replace(COMPOSITE, findings=(MASS, MASS)), "two images"),
        (lambda: make_report(marks=(replace(MASS, center=(1001, 5)),)), "within its image"),
        (lambda: make_report(detections=(replace(DETECTION, image_uids=("1.1",)),)), "cover exactly"),
        (lambda: make_report(marks=(MASS,), detections=(replace(DETECTION, succeeded=False),)), "detection succeeded"),
        (lambda: make_report(has_unlocalized_finding=True), "BI-RADS 4 or 5"),
    ],
)
def test_constructor_error_names_the_violated_rule(build, rule):
    with pytest.raises(sr.InvalidReport, match=rule):
        build()


@pytest.mark.parametrize(
    ("has_unlocalized_finding", "summary"),
    [(True, codes.ALL_SUCCEEDED_WITH_FINDINGS), (False, codes.ALL_SUCCEEDED_WITHOUT_FINDINGS)],
)
def test_an_unlocalized_finding_sets_the_summary_and_is_read_back(has_unlocalized_finding, summary):
    impression = sr.Impression(ALGORITHM, (sr.Assessment(codes.BIRADS[4], codes.LEFT_BREAST),))
    expected = make_report(impression=impression, has_unlocalized_finding=has_unlocalized_finding)
    assert expected.summary == summary
    assert sr.read_report(write_and_parse(expected)) == expected


def test_read_report_rejects_contradictory_summary_and_dangling_reference():
    document = write_and_parse(make_report(marks=(MASS,)))
    document.ContentSequence[2].ConceptCodeSequence[0].CodeValue = "111241"
    with pytest.raises(sr.InvalidReport, match="the summary says"):
        sr.read_report(document)
    del document.ContentSequence[1].ContentSequence[1]
    with pytest.raises(sr.InvalidReport, match="points to no item"):
        sr.read_report(document)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150)
@given(st.dictionaries(st.floats(0.1, 1, exclude_max=True), st.integers(0, 255), min_size=1, max_size=4))
def test_read_report_raises_only_invalid_report_on_corrupt_bytes(changes):
    content = bytearray(encode_example())
    for fraction, byte in changes.items():
        content[int(fraction * len(content))] = byte
    try:
        document = pydicom.dcmread(BytesIO(content))
    except Exception:
        reject()
    with suppress(sr.InvalidReport):
        assert sr.read_report(document).images


@cache
def encode_example():
    buffer = BytesIO()
    write_and_parse(make_report(marks=(COMPOSITE, CLUSTER), compositions=(COMPOSITION,))).save_as(buffer)
    return buffer.getvalue()
