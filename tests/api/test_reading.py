"""The Python API with the real model, on the phantom."""

import json
import pickle
import re
import shutil
from dataclasses import asdict, fields
from io import BytesIO

import numpy as np
import pandas
import pydicom
import pytest
from PIL import Image

import cadnode
from cadnode.cli.analyze import analyze
from cadnode.demo.phantom import MASS_MM, MASS_RADIUS_MM
from tests.support.images import SPACING, STUDY, make_four_views, make_mammogram, save, truncate_pixel_data
from tests.support.peers import ROOT


@pytest.fixture(scope="module", autouse=True)
def _shared_reader(reader):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cadnode.api.reading._load_reader", lambda settings: reader)
        patch.setattr("cadnode.cli.analyze.load_reader", lambda *choices: reader)
        yield


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A reading of a left breast with a mass and a right view that fails, and the output directory of `analyze`."""
    files = tmp_path_factory.mktemp("files")
    output_directory = tmp_path_factory.mktemp("out")
    skipped = make_mammogram("R", ImagerPixelSpacing=None)
    save(files, make_mammogram("L", "CC", True), make_mammogram("L", "MLO", True), skipped)
    analyze([files], output_directory)
    reading = cadnode.read_study(files)
    shutil.rmtree(files)
    return reading, output_directory


def assert_has_attributes(value, entry, nested_key=None):
    declared_names = {field.name for field in fields(value)} | set(dir(type(value)))
    for key, expected in entry.items():
        assert key in declared_names and key in dir(value)
        if key != nested_key:
            assert json.loads(json.dumps(getattr(value, key), default=asdict)) == expected, key


def test_phantom_mass_is_marked_in_both_views(study):
    reading, _ = study
    assert isinstance(reading, cadnode.StudyReading)
    assert {result.label: len(result.shown) for result in reading.images} == {"R CC": 0, "L CC": 1, "L MLO": 1}
    for left in reading.read:
        [mark] = left.shown
        assert isinstance(left, cadnode.ImageReading) and isinstance(mark, cadnode.Finding)
        assert np.array(mark.centre) * SPACING == pytest.approx(MASS_MM[left.view], abs=1.5)
        assert mark.long_axis_mm == pytest.approx(2 * MASS_RADIUS_MM, abs=3)
        assert mark.area_mm2 == pytest.approx(np.pi * MASS_RADIUS_MM**2, rel=0.25)
    assert reading.birads["L"] >= 4
    assert reading.birads["R"] is None


def test_a_reading_has_every_key_of_findings_json(study):
    reading, output_directory = study
    content = json.loads((output_directory / STUDY / "findings.json").read_text())
    assert_has_attributes(reading, content, "images")
    for result, entry in zip(reading.images, content["images"], strict=True):
        assert_has_attributes(result, entry, "findings")
        for finding, finding_entry in zip(result.findings, entry["findings"], strict=True):
            assert_has_attributes(finding, finding_entry)
    assert not hasattr(reading, "malignancy")


def test_mask_equals_the_segmentation(study):
    reading, output_directory = study
    segments = pydicom.dcmread(output_directory / STUDY / "segmentation_1.dcm").pixel_array
    mask = reading.read[0].shown[0].mask()
    assert mask.dtype == bool and mask.any()
    assert np.array_equal(mask, segments)


def test_overlay_matches_analyze_after_the_files_are_deleted(study):
    reading, output_directory = study
    expected = np.asarray(Image.open(output_directory / STUDY / "overlay_1_L_CC.png").convert("RGB"), int)
    drawn = np.asarray(reading.read[0].overlay().convert("RGB"))
    assert np.abs(drawn - expected).mean() < 1
    assert (drawn[..., 0] > drawn[..., 2] + np.int16(100)).sum() > 200  # the outline's colour
    with pytest.raises(cadnode.CadnodeError, match="R CC has no overlay, since it was not read"):
        reading.unread[0].overlay()


@pytest.mark.parametrize("table", ["lesions", "breasts", "exams"])
def test_rows_equal_the_csv_tables(study, table):
    reading, output_directory = study
    frame = pandas.DataFrame(reading.rows(table))
    assert len(frame)
    written = pandas.read_csv(output_directory / f"{table}.csv")
    pandas.testing.assert_frame_equal(pandas.read_csv(BytesIO(frame.to_csv(index=False).encode())), written)


def test_repr_and_notebook_output_name_unread_images(study):
    reading, _ = study
    assert len(repr(reading)) < 300 and "INCOMPLETE" in repr(reading)
    assert "NOT READ" in repr(reading.unread[0])
    assert repr(reading.read[0].shown[0]).startswith("<Mass 1 (L CC): ")
    assert len(repr(reading.read[0].assessment)) < 10_000
    page = reading._repr_html_()
    assert page.count("<img") == 2 and "R CC: NOT READ" in page
    assert Image.open(BytesIO(reading.read[0]._repr_jpeg_())).size == reading.read[0].overlay().size
    assert reading.unread[0]._repr_jpeg_() is None


def test_reading_is_picklable_and_small(study):
    reading, _ = study
    content = pickle.dumps(reading)
    assert len(content) < 600_000
    copy = pickle.loads(content)
    assert copy == reading
    assert copy.read[0].shown[0].name == "Mass 1 (L CC)"


def test_a_view_that_fails_is_in_the_reading():
    reading = cadnode.read_study(truncate_pixel_data(make_mammogram()))
    assert (reading.complete, reading.score, reading.images[0].birads) == (False, None, None)


@pytest.mark.slow
def test_the_examples_of_the_manual_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    directory = tmp_path / "studies" / "first"
    views = make_four_views()
    for view, file in zip(views, save(directory, *views), strict=True):
        file.rename(directory / f"{view.ImageLaterality}_{'CC' if view in views[:2] else 'MLO'}.dcm")
    Image.fromarray(views[1].pixel_array).save("left_cc.png")
    Image.fromarray(views[3].pixel_array).save("left_mlo.png")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    names = {}
    for example in examples:
        exec(example, names)
        assert names["reading"].birads["L"] >= 4
    assert len(examples) >= 5
    assert "Mass 1 (L CC)" in capsys.readouterr().out
    assert Image.open("L CC.png").height > 1000
