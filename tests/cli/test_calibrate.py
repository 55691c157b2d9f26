import json
import re

import cv2
import numpy as np
import pydicom
import pytest

from cadnode.calibration.candidates import read_candidates
from cadnode.calibration.site import select_site
from cadnode.evaluation.validation.result_tables import read_exams
from cadnode.reader.model.bundle_io import SHIPPED_BUNDLE, load_bundle
from dicom_sr_templates import codes, read_report
from tests.support.images import SPACING, STUDY, make_four_views, make_mammogram, save, truncate_pixel_data
from tests.support.site import simulate_site, write_csv


@pytest.mark.slow
def test_calibrate_reports_an_unattainable_rate_and_does_not_overwrite_a_bundle(command, tmp_path, monkeypatch):
    save(
        tmp_path / "in", make_mammogram(mass=True), make_mammogram("R"), truncate_pixel_data(make_mammogram("R", "MLO"))
    )
    _, _, errors = command("calibrate", "in")
    assert "needs 100 readable images" in errors
    assert "Images left out: 1." in errors
    monkeypatch.setattr("cadnode.calibration.from_images.MIN_IMAGE_COUNT", 2)
    code, output, _ = command("calibrate", "in", "--marks-per-image", 10)
    assert code == 0
    assert "2 digital images" in output and "nearest rate" in output
    assert "not empty" in command("calibrate", "in")[2]


@pytest.mark.slow
def test_calibrate_takes_png_and_jpeg_with_a_spacing(command, tmp_path, monkeypatch):
    monkeypatch.setattr("cadnode.calibration.from_images.MIN_IMAGE_COUNT", 2)
    cv2.imwrite(str(tmp_path / "L_CC.png"), make_mammogram(mass=True).pixel_array)
    cv2.imwrite(str(tmp_path / "R_CC.jpg"), (make_mammogram("R").pixel_array >> 4).astype(np.uint8))
    assert "give its --spacing" in command("calibrate", ".")[2]
    code, output, errors = command("calibrate", ".", "--spacing", SPACING, "--film")
    assert code == 0, errors
    assert "2 film images" in output
    assert load_bundle(tmp_path / "calibrated").description.origins[-1].checksum == load_bundle(SHIPPED_BUNDLE).checksum


def write_archive(directory, cancer_scores, cancer_free_scores, model=None):
    """Writes the exams.csv of an archive of one-view exams, which are all incomplete, and its outcomes."""
    stated = {"model": model or load_bundle(SHIPPED_BUNDLE).checksum, "acquisition": "digital", "status": "incomplete"}
    rows = []
    for index, score in enumerate([*cancer_scores, *cancer_free_scores]):
        row = {"accession_number": index + 1, "study_instance_uid": index, "score": None, "max_image_score": score}
        rows.append(row | stated | {"birads": 4 if score >= 0.3 else None, "cancer": index < len(cancer_scores)})
    write_csv(directory / "exams.csv", rows)
    write_csv(directory / "outcomes.csv", rows)


@pytest.mark.slow
def test_a_cancer_below_the_calibrated_band_is_still_reported(command, tmp_path):
    write_archive(tmp_path, [0.99999] * 40, np.linspace(0.9995, 0.9999, 60))
    target = ("--outcomes", "outcomes.csv", "--recall-rate", "5%")
    code, _, errors = command("calibrate", ".", *target)
    assert code == 1 and "40.0% of these exams have cancer" in errors and "--prevalence" in errors
    assert not (tmp_path / "calibrated").exists()
    code, _, errors = command("calibrate", ".", *target, "--prevalence", "0.6%")
    assert code == 0, errors

    save(tmp_path / "in", *make_four_views())
    command("analyze", "in", "--out", "tables", "--no-overlays", "--bundle", "calibrated")
    content = json.loads((tmp_path / "tables" / STUDY / "findings.json").read_text())
    assert content["birads"]["L"] >= 4 and "with 1 finding" in content["summary"]
    assert content["triage"] == "intermediate" and content["triage_rank"] <= 7
    report = read_report(pydicom.dcmread(tmp_path / "tables" / STUDY / "cad_sr.dcm"))
    assert report.summary == codes.ALL_SUCCEEDED_WITH_FINDINGS

    # Learning starts from the exported features, and is refused unless they give the exam's score.
    bundle = load_bundle(tmp_path / "calibrated")
    site = select_site(read_exams(tmp_path / "tables"), None, bundle.checksum, 1)
    candidates = read_candidates(tmp_path / "tables" / "lesions.csv", site, bundle.description.scorers)
    assert candidates.rows.any(axis=1).all()
    assert candidates.compute_exam_scores(np.zeros(candidates.rows.shape[1])) == pytest.approx(
        site.sample.scores, abs=1e-4
    )


@pytest.mark.parametrize(
    ("cancer_count", "options", "message"),
    [
        (40, (), "Specify a target"),
        (40, ("--recall-rate", "5%"), "Add --outcomes, and --prevalence"),
        (40, ("--specificity", "95%"), "--specificity needs --outcomes"),
        (3, ("--recall-rate", "5%", "--outcomes", "outcomes.csv"), "Add --prevalence"),
    ],
)
def test_an_enriched_archive_is_refused(command, tmp_path, cancer_count, options, message):
    write_archive(tmp_path, [0.9] * cancer_count, np.linspace(0, 0.2, 100 - cancer_count))
    code, _, errors = command("calibrate", ".", *options)
    assert code == 1 and message in errors


@pytest.mark.parametrize(
    ("cancer_count", "options", "high_count"),
    [
        (1, ("--recall-rate", "5%"), 5),
        (1, ("--recall-rate", "0.05", "--outcomes", "outcomes.csv"), 5),
        (1, ("--specificity", "95 %"), 5),
        (40, ("--specificity", "0.95", "--outcomes", "outcomes.csv"), 43),
        (40, ("--recall-rate", "5%", "--prevalence", "1%", "--outcomes", "outcomes.csv"), 42),
    ],
)
def test_a_score_only_model_gets_bands_from_incomplete_exams(
    command, tmp_path, score_bundle, cancer_count, options, high_count
):
    scores = np.linspace(0.01, 0.2, 100 - cancer_count)
    write_archive(tmp_path, [0.9] * cancer_count, scores, load_bundle(score_bundle).checksum)
    code, _, errors = command("calibrate", ".", "--bundle", score_bundle, *options)
    assert code == 0, errors
    description = load_bundle(tmp_path / "calibrated").description
    [reference] = description.triage_references
    assert cancer_count + sum(scores >= reference.high_from) == high_count
    assert (reference.get_rank(0), reference.get_rank(0.9)) == (1, 10)
    assert description.image_operating_points == load_bundle(score_bundle).description.image_operating_points


def test_calibrate_meets_the_target_sensitivity_and_reports_excluded_exams(command, tmp_path):
    exams, _, _ = simulate_site(tmp_path, exams=600, prevalence=0.2)
    stated = {"model": load_bundle(SHIPPED_BUNDLE).checksum, "acquisition": "digital"}
    rows = [exam | stated for exam in exams]
    rows[0]["acquisition"] = "film"
    write_csv(tmp_path / "exams.csv", rows)
    code, output, errors = command("calibrate", ".", "--outcomes", "outcomes.csv", "--sensitivity", "90%")
    assert code == 0, errors
    assert "Exams left out: 1. They are not digital" in errors
    assert "The scorers are kept: there is no lesions.csv." in output
    held_out_sensitivity = re.search(r"Sensitivity .* after ([\d.]+)%", output)[1]
    assert float(held_out_sensitivity) == pytest.approx(90, abs=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--recall-rate", "5"), "0.05 or 5%"),
        (("--recall-rate", "nan"), "0.05 or 5%"),
        (("--sensitivity", "90%"), "need --outcomes"),
        (("--recall-rate", "5%", "--marks-per-image", "1"), "Choose one"),
        (("--recall-rate", "5%", "--specificity", "95%"), "Choose one"),
        (("--specificity", "95%", "--prevalence", "1%"), "--prevalence needs --recall-rate"),
        (("--marks-per-image", "0"), "must be above 0"),
        (("--recall-rate", "5%", "--spacing", "0.1"), "Run cadnode analyze"),
        (("--recall-rate", "0,05"), "has no exams.csv"),
    ],
)
def test_invalid_options_print_the_cause(command, monkeypatch, options, message):
    monkeypatch.setenv("COLUMNS", "200")
    code, _, errors = command("calibrate", ".", *options)
    assert code != 0
    assert message in errors
