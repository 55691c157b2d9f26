"""Which unread objects leave a study complete. No model is needed: whatever intake accepts counts as read."""

from dataclasses import replace

import pytest
from pydicom import uid
from pydicom.sr.codedict import codes

from cadnode.errors import UnsupportedImageError
from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.readings import Status, StudyReading
from cadnode.intake.eligibility import require_readable
from cadnode.intake.header import Header
from cadnode.pipeline.companions import mark_companions
from cadnode.pipeline.image import build_unread_reading
from dicom_sr_templates import build_dataset, encode_code
from tests.support.findings import MODEL
from tests.support.images import STUDY, make_secondary_capture, make_small_mammogram, make_wrapped_tomosynthesis

NORMAL = Assessment((), 1, 0.0, Acquisition.DIGITAL, searched=tuple(LesionKind))
COMPANIONS = {
    "for processing": {"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing},
    "volume": {"SOPClassUID": uid.BreastTomosynthesisImageStorage, "NumberOfFrames": 50},
    "projections": {"SOPClassUID": uid.BreastProjectionXRayImageStorageForProcessing, "NumberOfFrames": 15},
    "raw projection": {"PresentationIntentType": "FOR PROCESSING", "ImageType": ["ORIGINAL", "PRIMARY", "TOMO_PROJ"]},
    "slice": {"VolumetricProperties": "VOLUME"},
    "slice as CT": {"SOPClassUID": uid.CTImageStorage, "ImageType": ["DERIVED", "PRIMARY", "AXIAL", "TOMO"]},
    "secondary capture": {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "SeriesDescription": "L CC Tomosynthesis Reconstruction",
    },
    "synthetic 2D": {"SeriesDescription": "L CC C-View"},
    "described secondary capture": {"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesDescription": "L CC Tomo"},
    "recombined": {"ImageType": ["DERIVED", "PRIMARY", "POST_CONTRAST", "SUBTRACTION"]},
    "raw high energy": {
        "SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing,
        "ImageType": ["ORIGINAL", "PRIMARY", "", "HIGH_ENERGY"],
    },
    "contrast volume": {
        "SOPClassUID": uid.BreastTomosynthesisImageStorage,
        "ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "SUBTRACTION"],
    },
}
FULL_SIZE = {"Rows": 2560, "Columns": 2048}


def build_study_reading(*datasets, assessment=NORMAL):
    read_images = []
    for source in datasets:
        header = Header(None, source)
        image = build_unread_reading(header, Status.SKIPPED, "Not read.")
        try:
            require_readable(header)
        except UnsupportedImageError:
            read_images.append((header, image))
        else:
            read_images.append((header, replace(image, status=Status.READ, reason=None, assessment=assessment)))
    return StudyReading(STUDY, tuple(image for _, image in mark_companions(read_images)), MODEL)


@pytest.mark.parametrize("name", COMPANIONS)
def test_a_companion_leaves_a_study_complete_and_is_named(name):
    companion = make_small_mammogram(**COMPANIONS[name])
    reading = build_study_reading(companion, make_small_mammogram())
    assert reading.is_complete
    assert reading.get_birads("L") == 1
    assert [image.sop_instance_uid for image in reading.not_analysed] == [companion.SOPInstanceUID]


@pytest.mark.parametrize("name", COMPANIONS)
@pytest.mark.parametrize(
    "attributes", [{"view": "MLO"}, {"side": "R"}, {"PatientID": "OTHER"}, {"ViewPosition": "LCCID"}]
)
def test_a_view_that_has_only_companions_is_not_read(name, attributes):
    reading = build_study_reading(make_small_mammogram(**COMPANIONS[name]), make_small_mammogram(**attributes))
    assert not reading.is_complete
    assert reading.get_birads("L") is None
    assert [image.label for image in reading.unread] == ["L CC"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"side": None, "is_colour": True} | FULL_SIZE,
        {"side": None, "is_colour": True, "NumberOfFrames": 30},
        {"side": None, "is_colour": True, "Modality": "OT"},
        {"side": None, "ImageType": ["DERIVED", "SECONDARY"], "ImageLaterality": "B"} | FULL_SIZE,
        {"side": None, "BitsStored": 8, "ConversionType": "SD"} | FULL_SIZE,
        {"side": None, "ProtocolName": "Tomo HD"},
        {"side": "R", "SeriesDescription": "Screen Save"} | FULL_SIZE,
        {"side": "R", "SeriesDescription": "Tomosynthesis key images"},
    ],
)
def test_screen_capture_leaves_a_study_complete_and_is_named(attributes):
    capture = make_secondary_capture(**attributes)
    reading = build_study_reading(capture, make_small_mammogram())
    assert reading.is_complete
    assert [(image.sop_instance_uid, image.reason) for image in reading.not_analysed] == [
        (capture.SOPInstanceUID, "It is a screen capture or a document.")
    ]
    alone = build_study_reading(capture)
    assert (alone.is_complete, len(alone.unread), alone.not_analysed) == (False, 1, ())


@pytest.mark.parametrize(
    "attributes",
    [
        FULL_SIZE,
        {"side": None} | FULL_SIZE,
        {"side": None, "Laterality": "L", "BitsStored": 8} | FULL_SIZE,
        {"side": None, "BitsStored": 8, "PixelSpacing": [0.1, 0.1]} | FULL_SIZE,
        {"side": None, "BitsStored": 8, "ViewPosition": "XCCL"} | FULL_SIZE,
        {"side": None, "ImageType": ["DERIVED", "SECONDARY"]} | FULL_SIZE,
        {"side": None, "ImageType": ["ORIGINAL", "PRIMARY"], "shape": (512, 512)},
        {"ImageType": ["DERIVED", "SECONDARY"]} | FULL_SIZE,
        {"ImageType": ["ORIGINAL", "PRIMARY"], "shape": (64, 64)},
        {"SeriesDescription": "L CC 2D of Tomo Combo"} | FULL_SIZE,
        {"side": None, "ConversionType": "DF"},
        {"side": None, "SeriesDescription": "Stereo"},
        {"side": None, "SeriesDescription": "Tomosynthesis Reconstruction"},
        {"side": None, "PhotometricInterpretation": None},
        {"ConversionType": "DF", "ImageType": ["DERIVED", "SECONDARY"]},
        {"SeriesDescription": "L CC Spot", "ImageType": ["DERIVED", "SECONDARY"]},
    ],
)
def test_secondary_capture_that_may_be_another_exposure_leaves_a_study_incomplete(attributes):
    reading = build_study_reading(make_secondary_capture(**attributes), make_small_mammogram())
    assert (reading.is_complete, reading.get_birads("L")) == (False, None)


@pytest.mark.parametrize(
    "capture",
    [
        make_wrapped_tomosynthesis(),
        make_secondary_capture(is_colour=True),
        make_secondary_capture(shape=(64, 64)),
        make_secondary_capture(ImageType=["DERIVED", "SECONDARY"], BitsStored=8),
    ],
    ids=["wrapped tomosynthesis", "colour map", "thumbnail", "annotated copy"],
)
def test_labelled_secondary_capture_is_a_companion_of_its_own_view_only(capture):
    assert build_study_reading(capture, make_small_mammogram()).is_complete
    assert not build_study_reading(capture, make_small_mammogram(view="MLO")).is_complete


def test_secondary_capture_that_references_the_read_image_is_a_companion():
    original = make_small_mammogram()
    reference = build_dataset(ReferencedSOPInstanceUID=original.SOPInstanceUID)
    assert build_study_reading(make_secondary_capture(SourceImageSequence=[reference]), original).is_complete


def test_a_volume_takes_its_side_from_frame_laterality():
    anatomy = build_dataset(FrameAnatomySequence=[build_dataset(FrameLaterality="L")])
    volume = make_small_mammogram(
        ImageLaterality=None, SharedFunctionalGroupsSequence=[anatomy], **COMPANIONS["volume"]
    )
    assert build_study_reading(volume, make_small_mammogram()).is_complete


def test_a_spot_view_is_no_companion_even_as_a_volume():
    assert not build_study_reading(
        make_small_mammogram(PaddleDescription="10CM SPT", **COMPANIONS["volume"]), make_small_mammogram()
    ).is_complete


def test_each_read_image_has_one_for_processing_companion():
    referenced = make_small_mammogram(**COMPANIONS["for processing"])
    unreferenced = make_small_mammogram(**COMPANIONS["for processing"])
    shown = make_small_mammogram(
        SourceImageSequence=[build_dataset(ReferencedSOPInstanceUID=referenced.SOPInstanceUID)]
    )
    assert [image.sop_instance_uid for image in build_study_reading(unreferenced, referenced, shown).unread] == [
        unreferenced.SOPInstanceUID
    ]
    assert len(build_study_reading(unreferenced, referenced, make_small_mammogram()).unread) == 1


@pytest.mark.parametrize(
    ("region", "is_complete"), [([encode_code(codes.SCT.Chest)], True), (None, False)], ids=["a chest", "unnamed"]
)
def test_a_radiograph_counts_unless_it_names_another_body_part(region, is_complete):
    radiograph = make_small_mammogram(
        SOPClassUID=uid.ComputedRadiographyImageStorage, Modality="CR", ViewCodeSequence=None
    )
    radiograph.AnatomicRegionSequence = region
    assert build_study_reading(radiograph, make_small_mammogram()).is_complete == is_complete


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({"searched": (LesionKind.MASS, LesionKind.DISTORTION)}, {LesionKind.CALCIFICATION_CLUSTER}),
        ({"hidden_tissue": "A device hides some."}, set(LesionKind)),
    ],
)
def test_a_failed_search_withholds_a_normal_category_but_no_suspicious_one(change, failed):
    reading = build_study_reading(make_small_mammogram(), assessment=replace(NORMAL, **change))
    assert set(reading.get_failed_searches(reading.images[0])) == failed
    assert not reading.is_complete
    assert reading.get_birads("L") is None
    assert (
        build_study_reading(make_small_mammogram(), assessment=replace(NORMAL, birads=4, **change)).get_birads("L") == 4
    )


def test_an_unusable_file_leaves_a_study_incomplete():
    reading = replace(build_study_reading(make_small_mammogram()), unusable_files=("It is an empty file.",))
    assert not reading.is_complete
    assert reading.get_birads("L") is None
