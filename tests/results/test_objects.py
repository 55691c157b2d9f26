"""The two reports and the Segmentation: they are valid, and they agree with each other and with findings.json."""

import json
import sys
from dataclasses import replace
from io import BytesIO

import highdicom
import numpy as np
import pydicom
import pytest
from PIL import Image, ImageCms
from pydicom import uid

from cadnode.findings.lesions import LesionKind
from cadnode.options import ResultKind
from cadnode.pipeline.study import read_files
from cadnode.results.dicom.encode import ResultObject, encode_result_objects
from cadnode.results.findings_json import format_findings_json
from cadnode.results.lesion_codes import KINDS
from dicom_sr_templates import RenderingIntent, codes, read_report
from tests.support import revisions, validators
from tests.support.findings import MODEL, make_finding
from tests.support.images import (
    make_four_views,
    make_mammogram,
    make_small_mammogram,
    save,
    set_pixels,
    truncate_pixel_data,
)
from tests.support.lesions import make_views_with_all_lesions
from tests.support.peers import run
from tests.support.revisions import (
    COARSE,
    COMPANION,
    FAILED,
    HIDDEN_AND_MARKED,
    MARKED,
    MASS,
    NORMAL,
    add_unusable_file,
    encode_and_parse_objects,
    write_result_objects,
)

SYNTHETIC = ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]
STUDIES = {
    "mass": (make_four_views, codes.ALL_SUCCEEDED_WITH_FINDINGS),
    "normal": (lambda: make_four_views(mass=False), codes.ALL_SUCCEEDED_WITHOUT_FINDINGS),
    "normal and another object": (
        lambda: [make_mammogram("R"), make_mammogram(SOPClassUID=uid.UltrasoundImageStorage, Modality="US")],
        codes.ALL_SUCCEEDED_WITHOUT_FINDINGS,
    ),
    "mass and failure": (
        lambda: [make_mammogram(mass=True), truncate_pixel_data(make_mammogram("R"))],
        codes.NOT_ALL_SUCCEEDED_WITH_FINDINGS,
    ),
    "normal and skip": (
        lambda: [make_mammogram("R"), make_mammogram(NumberOfFrames=2)],
        codes.NOT_ALL_SUCCEEDED_WITHOUT_FINDINGS,
    ),
    "failure": (lambda: [truncate_pixel_data(make_mammogram())], codes.NONE_SUCCEEDED),
}


@pytest.fixture(scope="module")
def with_every_kind(reader, tmp_path_factory):
    return read_files(reader, save(tmp_path_factory.mktemp("every_kind"), *make_views_with_all_lesions()))


def list_shown_entries(revision):
    images = json.loads(format_findings_json(revision))["images"]
    return [entry for listed in images for entry in listed["findings"] if entry["shown"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_unread_image_is_reported_as_failed_in_every_object(read, name):
    build, summary = STUDIES[name]
    revision = read(*build())
    reading = revision.reading
    cad, measurements, *_ = encode_and_parse_objects(revision)
    report = read_report(cad)
    assert report.summary == summary
    for kind in (codes.DENSITY, codes.ARCHITECTURAL_DISTORTION, codes.CALCIFICATION_CLUSTER):
        failed = [
            uid for entry in report.detections if entry.type == kind and not entry.succeeded for uid in entry.image_uids
        ]
        assert failed == [unread.sop_instance_uid for unread in reading.unread]
    assert [entry.image_uid for entry in report.compositions] == [entry.sop_instance_uid for entry in reading.read]
    assert json.loads(format_findings_json(revision))["complete"] == (not reading.unread)
    statements = [item.get("TextValue") for item in measurements.ContentSequence[-1].ContentSequence]
    for unread in reading.unread:
        assert unread.reason in report.impression.description
        assert f"{unread.label}: NOT READ. {unread.reason}" in statements


@pytest.mark.slow
def test_every_kind_of_study_passes_the_validators(revision_factory, with_every_kind, tmp_path):
    studies = [
        with_every_kind,
        revision_factory((make_small_mammogram(), MARKED), (make_small_mammogram("R"), FAILED)),
        revision_factory(
            (make_small_mammogram(), NORMAL), (make_small_mammogram("R"), NORMAL), (make_small_mammogram(), COMPANION)
        ),
        revision_factory((make_small_mammogram(), HIDDEN_AND_MARKED), (make_small_mammogram("R"), COARSE)),
        revision_factory((make_small_mammogram(), FAILED)),
        add_unusable_file(revision_factory((make_small_mammogram(), NORMAL))),
    ]
    reports = []
    for revision in studies:
        paths = write_result_objects(tmp_path, list(encode_result_objects(revision)))
        assert [error for path in paths for error in validators.list_dicom3tools_errors(path)] == []
        reports += paths[:2]
    assert [error for path in reports for error in validators.list_dcmtk_errors(path)] == []
    assert validators.list_pixelmed_errors(reports) == []


@pytest.mark.parametrize(
    "attributes",
    [
        {"SOPClassUID": uid.ComputedRadiographyImageStorage, "Modality": "CR"},
        {"SOPClassUID": uid.DigitalXRayImageStorageForPresentation, "Modality": "DX"},
        {"SOPClassUID": uid.BreastTomosynthesisImageStorage, "NumberOfFrames": 1, "ImageType": SYNTHETIC},
    ],
    ids=["CR", "DX", "synthetic 2D"],
)
def test_an_image_of_another_class_gives_valid_objects_that_name_that_class(revision_factory, tmp_path, attributes):
    sop_class = attributes["SOPClassUID"]
    revision = revision_factory((make_small_mammogram(**attributes), MARKED))
    results = encode_and_parse_objects(revision, list(ResultKind))
    assert len(results) == len(ResultKind)
    for result in results:
        assert {element.value for element in result.iterall() if element.keyword == "ReferencedSOPClassUID"} == {
            sop_class
        }
    paths = write_result_objects(tmp_path, list(encode_result_objects(revision, list(ResultKind))))
    assert [error for path in paths for error in validators.list_dicom3tools_errors(path)] == []
    assert validators.list_dcmtk_errors(paths[0]) + validators.list_dcmtk_errors(paths[1]) == []
    assert validators.list_presentation_state_errors(paths[3]) == []


@pytest.mark.slow
def test_finding_has_the_same_coordinates_and_tracking_uid_in_every_object(with_every_kind):
    cad, measurements, *segmentations = encode_and_parse_objects(with_every_kind)
    groups = highdicom.sr.ComprehensiveSR.from_dataset(measurements).content.get_planar_roi_measurement_groups()
    findings = read_report(cad).findings
    marks = {item.tracking_uid: item for item in findings if item.rendering_intent is RenderingIntent.REQUIRED}
    listed = list_shown_entries(with_every_kind)
    segments = [(seg, segment) for seg in segmentations for segment in seg.SegmentSequence]
    assert {entry["kind"] for entry in listed} == {"mass", "distortion", "calcification_cluster"}
    assert len(marks) == len(listed)
    for group, (seg, segment), entry in zip(groups, segments, listed, strict=True):
        mark = marks[entry["tracking_uid"]]
        assert mark.tracking_uid == group.tracking_uid == segment.TrackingUID
        assert entry["kind"].replace("_", " ") in group.finding_type.meaning.lower()
        assert segment.SegmentedPropertyTypeCodeSequence[0].CodeValue == group.finding_type.value
        assert (mark.shape, mark.calcifications) == (codes.SHAPES.get(entry["shape"]), entry["calcifications"])
        measured = {item.name.meaning: item.value for item in group.get_measurements()}
        assert measured["Distance from nipple"] == entry["nipple_distance_mm"]
        assert measured["Suspicion score"] == entry["suspicion"]
        assert group.roi.value[:-1] == pytest.approx(np.array(mark.outline))
        assert mark.image_uid == seg.SourceImageSequence[0].ReferencedSOPInstanceUID
        assert mark.image_uid == group.roi.ContentSequence[0].referenced_sop_instance_uid
        frames = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
        filled = np.argwhere(frames[segment.SegmentNumber - 1])[:, ::-1]
        assert [*filled.min(axis=0), *(filled.max(axis=0) + 1)] == pytest.approx(entry["box"], abs=1.5)


def test_a_segment_holds_the_pixels_within_its_outline(revision_factory):
    *_, seg = encode_and_parse_objects(revision_factory((make_small_mammogram(), MARKED)))
    expected = np.zeros((seg.Rows, seg.Columns))
    expected[0:10, 15:25] = 1
    assert (seg.pixel_array == expected).all()


def test_highdicom_reads_each_of_several_segments_whose_frames_end_within_a_byte(revision_factory):
    source = set_pixels(make_small_mammogram(), np.ones((61, 45), np.uint16))
    cluster = replace(MASS, kind=LesionKind.CALCIFICATION_CLUSTER, outline=((20, 5), (44, 5), (44, 61), (20, 61)))
    [result] = encode_result_objects(
        revision_factory((source, revisions.read(MASS, cluster))), [ResultKind.SEGMENTATION]
    )
    seg = highdicom.seg.segread(BytesIO(result.content))
    [masks] = seg.get_pixels_by_source_instance([source.SOPInstanceUID])
    assert masks.sum(axis=(0, 1)).tolist() == [100, 24 * 56]
    assert masks[5:, 20:44, 1].all()
    assert seg.SegmentsOverlap == "YES"
    [disjoint] = encode_and_parse_objects(
        revision_factory((source, revisions.read(MASS, make_finding(0.9, x=35, point=0)))), [ResultKind.SEGMENTATION]
    )
    assert (disjoint.NumberOfFrames, disjoint.SegmentsOverlap) == (2, "NO")


def test_a_deflated_segmentation_is_small_and_otherwise_the_same(revision_factory):
    revision = revision_factory((set_pixels(make_small_mammogram(), np.ones((2000, 1600), np.uint16)), MARKED))
    [uncompressed] = encode_result_objects(revision, [ResultKind.SEGMENTATION])
    [deflated] = encode_result_objects(revision, [ResultKind.SEGMENTATION], deflate=True)
    assert len(deflated.content) < 3000 < 400_000 < len(uncompressed.content)
    assert deflated.sop_instance_uid == uncompressed.sop_instance_uid
    assert (
        pydicom.dcmread(BytesIO(deflated.content)).PixelData == pydicom.dcmread(BytesIO(uncompressed.content)).PixelData
    )


def to_cielab(colour):
    """Little CMS's CIELab of an sRGB colour, in 8 bits. DICOM has the same space in 16 (PS3.3 C.10.7.1.1)."""
    transform = ImageCms.buildTransform(ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), "RGB", "LAB")
    return transform.apply(Image.new("RGB", (1, 1), colour)).getpixel((0, 0))


@pytest.mark.parametrize("kind", LesionKind)
def test_lesion_colour_is_the_same_in_overlays_and_segments(revision_factory, kind):
    revision = revision_factory((make_small_mammogram(), revisions.read(replace(MASS, kind=kind))))
    [seg] = encode_and_parse_objects(revision, [ResultKind.SEGMENTATION])
    actual = np.divide(seg.SegmentSequence[0].RecommendedDisplayCIELabValue, 257)
    assert actual == pytest.approx(to_cielab(KINDS[kind].colour), abs=1)


def test_repeated_encoding_differs_only_in_creation_time(revision_factory):
    def encode_without_times():
        results = encode_and_parse_objects(revision, list(ResultKind))
        for result in results:
            for keyword in result.dir(
                "InstanceCreation", "PresentationCreation", "SecondaryCapture", "ContentDate", "ContentTime"
            ):
                del result[keyword]
        return [ResultObject.from_dataset("", "", result).content for result in results]

    revision = revision_factory((make_small_mammogram(), MARKED))
    assert encode_without_times() == encode_without_times()


def test_reading_of_an_earlier_model_names_that_model_in_every_object(revision_factory):
    for result in encode_result_objects(
        revision_factory((make_small_mammogram(), MARKED | {"earlier_model": "f" * 64}))
    ):
        assert b"earlier model ffffffffffff" in result.content


def test_tracking_uid_depends_only_on_image_model_and_outline(revision_factory):
    def get_tracking_uid(source, outcome, *other_pairs):
        return revision_factory((source, outcome), *other_pairs).shown[0].tracking_uid

    source = make_small_mammogram()
    first = get_tracking_uid(source, MARKED)
    rescored = revisions.read(replace(MASS, score=0.7, pair=1))
    assert get_tracking_uid(source, rescored, (make_small_mammogram("L", "MLO"), rescored)) == first
    assert get_tracking_uid(make_small_mammogram(), MARKED) != first
    assert get_tracking_uid(source, MARKED | {"earlier_model": "f" * 64}) != first
    assert get_tracking_uid(source, revisions.read(replace(MASS, outline=MASS.outline[:3]))) != first


def test_analyze_output_imports_no_slow_library():
    code = "import sys, cadnode.results.analyze_output; print(*sys.modules)"
    loaded = run(sys.executable, "-c", code, check=True).stdout.split()
    assert {"highdicom", "matplotlib", "pandas", "skimage", "torch"}.isdisjoint(loaded)


def test_a_lesion_in_both_views_is_one_composite_feature(revision_factory):
    paired = revisions.read(replace(MASS, pair=1))
    revision = revision_factory((make_small_mammogram(), paired), (make_small_mammogram("L", "MLO"), paired))
    [feature] = read_report(encode_and_parse_objects(revision)[0]).marks
    assert feature.type == codes.BREAST_MASS
    assert [finding.tracking_identifier for finding in feature.findings] == ["Mass 1 (L CC)", "Mass 1 (L MLO)"]
    assert [entry["lesion_uid"] for entry in list_shown_entries(revision)] == [feature.tracking_uid] * 2


@pytest.mark.parametrize(("point", "intent"), [(0, RenderingIntent.REQUIRED), (1, RenderingIntent.OPTIONAL)])
def test_composite_feature_has_the_rendering_intent_of_its_strongest_mark(revision_factory, point, intent):
    weak = replace(revisions.WEAKER_MASS, pair=1)
    revision = revision_factory(
        (make_small_mammogram(), revisions.read(MASS, weak)),
        (make_small_mammogram(), revisions.read(weak)),
        (make_small_mammogram("L", "MLO"), revisions.read(replace(weak, operating_point=point))),
    )
    _, feature = read_report(encode_and_parse_objects(revision)[0]).marks
    assert [finding.rendering_intent for finding in feature.findings] == [intent] + [RenderingIntent.OPTIONAL] * 2
    assert feature.rendering_intent is intent


def test_a_mark_without_a_nipple_has_no_distance_or_quadrant(revision_factory):
    revision = revision_factory((make_small_mammogram(), revisions.read(replace(MASS, location=None))))
    for result in encode_result_objects(revision):
        assert not any(word in result.content.lower() for word in (b"nipple", b"quadrant", b"depth", b"third"))
    [entry] = list_shown_entries(revision)
    assert (entry["nipple_distance_mm"], entry["depth"], entry["region"]) == (None, None, None)


def test_the_report_says_where_sensitivity_was_never_measured(revision_factory):
    def list_parameters(revision):
        return [
            text
            for item in read_report(encode_and_parse_objects(revision)[0]).detections
            for text in item.algorithm.parameters
        ]

    revision = revision_factory((make_small_mammogram(), NORMAL))
    assert not any("unmeasured" in text for text in list_parameters(revision))
    unmeasured = {
        kind: {
            acquisition: tuple(replace(item, sensitivity=None) for item in table)
            for acquisition, table in tables.items()
        }
        for kind, tables in MODEL.operating_points.items()
    }
    reading = replace(revision.reading, model=replace(MODEL, operating_points=unmeasured))
    assert "True sensitivity on digital images is unmeasured" in list_parameters(replace(revision, reading=reading))


def test_a_weaker_mark_is_optional_and_only_in_the_cad_report(revision_factory):
    cad, _, seg = encode_and_parse_objects(revision_factory((make_small_mammogram(), MARKED)))
    marks = [(finding.rendering_intent, finding.operating_point) for finding in read_report(cad).findings]
    assert marks == [(RenderingIntent.REQUIRED, None), (RenderingIntent.OPTIONAL, 1)]
    assert len(seg.SegmentSequence) == 1


@pytest.mark.slow
def test_uids_depend_on_content_and_revision_alone(read):
    def get_uids(revision):
        return {result.sop_instance_uid for result in encode_result_objects(revision)}

    views = [make_mammogram(mass=True), make_mammogram("R")]
    revision = read(*views)
    assert get_uids(revision) == get_uids(read(*reversed(views)))
    assert get_uids(revision).isdisjoint(get_uids(replace(revision, number=2)))
    assert get_uids(revision).isdisjoint(get_uids(read(views[0])))
