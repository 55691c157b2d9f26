"""The presentation state, the summary image, the objects for OHIF, and what ties a revision to the one before."""

from dataclasses import replace

import cv2
import numpy as np
import pydicom
import pytest

from cadnode.intake.header import read_header
from cadnode.options import ResultKind, Viewer
from cadnode.results.dicom.encode import ResultObject, encode_result_objects
from cadnode.results.dicom.rejection_note import build_rejection_note
from cadnode.results.summary_page import draw_summary_page
from tests.intake.test_encoding_invariance import GRAYSCALE_VARIANTS
from tests.support import validators
from tests.support.images import (
    SPACING,
    make_four_views,
    make_mammogram,
    make_small_mammogram,
    make_small_views,
    set_pixels,
)
from tests.support.peers import require_executable, run
from tests.support.revisions import FAILED, MARKED, NORMAL, encode_and_parse_objects, write_result_objects

AMBER = (255, 190, 40)


def test_the_presentation_states_and_the_summary_pass_the_validators(revision_factory, tmp_path):
    shutter = {"ShutterShape": "CIRCULAR", "CenterOfCircularShutter": [60, 60], "RadiusOfCircularShutter": 50}
    oblong = make_small_mammogram("R", ImagerPixelSpacing=[0.2, 0.1], **shutter)
    revision = revision_factory(
        (make_small_mammogram(), MARKED), (oblong, NORMAL), (make_small_mammogram("R", "MLO"), FAILED)
    )
    *paths, summary = write_result_objects(
        tmp_path, list(encode_result_objects(revision, ["presentation_state", "summary_image"]))
    )
    assert [error for path in (*paths, summary) for error in validators.list_dicom3tools_errors(path)] == []
    assert [error for path in paths for error in validators.list_presentation_state_errors(path)] == []
    assert pydicom.dcmread(summary).Modality == "OT"

    states = [pydicom.dcmread(path) for path in paths]
    assert states[1].RadiusOfCircularShutter == 50
    assert states[1].DisplayedAreaSelectionSequence[0].PresentationPixelAspectRatio == [2000, 1000]
    for state, reading in zip(states, revision.images, strict=True):
        status, *marks = state.GraphicAnnotationSequence
        [referenced] = state.ReferencedSeriesSequence[0].ReferencedImageSequence
        assert referenced.ReferencedSOPInstanceUID == reading.sop_instance_uid
        assert ("NOT READ" in status.TextObjectSequence[0].UnformattedTextValue) == (reading.assessment is None)
        for mark, finding in zip(marks, reading.shown, strict=True):
            assert mark.GraphicObjectSequence[0].GraphicData[:-2] == pytest.approx(np.ravel(finding.outline))


@pytest.mark.parametrize(
    "grayscale_variant", ["several windows", "MONOCHROME1", "MONOCHROME1 through a table", "rescaled", "VOI LUT"]
)
def test_presentation_state_renders_the_pixels_that_were_read(revision_factory, tmp_path, grayscale_variant):
    source = make_mammogram(mass=True)
    revision = revision_factory(
        (GRAYSCALE_VARIANTS[grayscale_variant](source, source.pixel_array.astype(float)), MARKED)
    )
    [state] = write_result_objects(tmp_path, list(encode_result_objects(revision, ["presentation_state"])))
    [header] = revision.headers.values()
    assert validators.list_presentation_state_errors(state) + validators.list_dicom3tools_errors(state) == []
    run(require_executable("dcmp2pgm"), "-p", state, header.path, tmp_path / "shown.pgm", check=True)
    assert np.abs(cv2.imread(str(tmp_path / "shown.pgm"), 0) - source.pixel_array / 16).max() < 3


@pytest.mark.slow
def test_the_summary_hangs_the_views_back_to_back_however_they_were_stored(read):
    views = make_four_views()
    page = np.asarray(draw_summary_page(read(*views)))
    hung = page[100:900]
    assert np.unique(np.nonzero((hung == AMBER).all(axis=-1))[1] // 600).tolist() == [1, 3]
    assert (hung[400, [580, 620, 1780, 1820]] > 60).all() and not hung[400, [5, 1195, 1205, 2395]].any()
    for view in views:
        row, column = view.PatientOrientation
        set_pixels(view, view.pixel_array.T).PatientOrientation = [column, row]
    assert np.abs(np.asarray(draw_summary_page(read(*views)))[100:900].astype(int) - hung).mean() < 1.5


def test_the_summary_shows_an_unread_view_in_red_and_repeats_in_a_further_row(revision_factory):
    def has_red_in_first_tile(page):
        return (np.asarray(page)[300:600, :600] == (255, 110, 100)).all(axis=-1).any()

    views = [(view, NORMAL) for view in make_small_views()]
    complete = draw_summary_page(revision_factory(*views))
    unread = draw_summary_page(revision_factory((make_small_mammogram("R", "MLO"), FAILED)))
    assert has_red_in_first_tile(unread) and not has_red_in_first_tile(complete)
    assert draw_summary_page(revision_factory(*views, (make_small_mammogram(), NORMAL))).height > complete.height + 800


def test_only_the_ohif_segmentation_has_spatial_functional_groups(revision_factory):
    revision = revision_factory((make_small_mammogram(), MARKED))
    standard = encode_and_parse_objects(revision)
    ohif = encode_and_parse_objects(revision, viewer=Viewer.OHIF)
    assert [a.SOPInstanceUID == b.SOPInstanceUID for a, b in zip(standard, ohif, strict=True)] == [True, True, False]
    assert "PlaneOrientationSequence" not in standard[2].SharedFunctionalGroupsSequence[0]
    assert ohif[2].SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing == [SPACING, SPACING]


def test_a_revision_names_its_predecessors_and_can_withdraw_them(revision_factory, tmp_path):
    first = revision_factory((make_small_mammogram(), MARKED))
    earlier = tuple(
        map(read_header, write_result_objects(tmp_path / "1", list(encode_result_objects(first, list(ResultKind)))))
    )
    revision = replace(
        revision_factory((make_small_mammogram(), MARKED), (make_small_mammogram("R"), NORMAL)),
        number=2,
        earlier=earlier,
    )
    note = ResultObject.from_dataset("note", "", build_rejection_note(revision, list(earlier)))
    paths = write_result_objects(
        tmp_path / "2", [*encode_result_objects(revision, ["cad_sr", "measurement_report"]), note]
    )
    for path in paths:
        assert validators.list_dicom3tools_errors(path) + validators.list_dcmtk_errors(path) == []

    *reports, note = map(pydicom.dcmread, paths)
    for report, before in zip(reports, earlier[:2], strict=True):
        [series] = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
        assert [item.ReferencedSOPInstanceUID for item in series.ReferencedSOPSequence] == [before.sop_instance_uid]
    assert note.ConceptNameCodeSequence[0].CodeValue == "113001"
    assert [item.ValueType for item in note.ContentSequence] == [
        "COMPOSITE",
        "COMPOSITE",
        "IMAGE",
        "COMPOSITE",
        "IMAGE",
    ]

    other_patient_revision = replace(
        revision_factory((make_small_mammogram(PatientID="OTHER"), NORMAL)), number=2, earlier=earlier
    )
    assert "PredecessorDocumentsSequence" not in encode_and_parse_objects(other_patient_revision)[0]
