"""Whole runs of `cadnode train` on phantom images, with networks that are as small as the assertions allow."""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from cadnode import read_study
from cadnode.cli import app
from cadnode.corpus.dataset import load_corpus
from cadnode.corpus.patient_digests import build_training_patient_predicate, compute_patient_digests
from cadnode.errors import CadnodeError
from cadnode.reader.model.bundle_io import SHIPPED_BUNDLE, load_bundle
from cadnode.training.cost import read_cost
from tests.support.corpus import write_corpus, write_dicom_corpus, write_patches

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

TINY_ARCHITECTURE = 'architecture = {backbone = "test_efficientnet", head_channels = 32, stochastic_depth = 0}'
RUN_DIRECTORY = Path("run")


def format_phases(step_count):
    return f"phases = [{{steps = {step_count}, depth = 1, learning_rate = 0.01, final_learning_rate = 0}}]"


TEACHER = f'teacher = {{architecture.backbone = "test_convnext", {format_phases(1)}}}'
# Too short to learn anything.
CROSS_VALIDATION_RECIPE = f"""
imagenet = false
cross_validation = [[0], [1, 2], [3]]
mining_interval = 1
detector = {{{TINY_ARCHITECTURE}, crop_px = 64, batch_size = 2, {format_phases(2)}, {TEACHER}}}
verifier = {{{TINY_ARCHITECTURE}, crop_px = 64, batch_size = 6, {format_phases(1)}, {TEACHER}}}
"""
# The running statistics of batch normalization need about 60 steps.
LEARNING_RECIPE = f"""
imagenet = false
augmentation.strength = 0.3  # at full strength, so few steps leave false candidates as strong as the masses
feature_extractor.backbone = "test_efficientnet"
detector = {{{TINY_ARCHITECTURE}, crop_px = 96, batch_size = 4, {format_phases(100)}}}
verifier = {{{TINY_ARCHITECTURE}, crop_px = 32, batch_size = 8, {format_phases(50)}}}
tissue_segmenter = {{{TINY_ARCHITECTURE}, batch_size = 2, {format_phases(60)}}}
calcification_filter = {{batch_size = 48, {format_phases(60)}}}
cluster_classifier = {{{TINY_ARCHITECTURE}, batch_size = 4, {format_phases(60)}}}
"""
TUNING_RECIPE = """
detector = {crop_px = 128, batch_size = 4}
verifier.batch_size = 6
calcification_filter.batch_size = 64
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def reduced_workload(monkeypatch):
    monkeypatch.setattr("cadnode.training.workers.CORE_COUNT", 1)  # each process of a pool loads the networks
    monkeypatch.setattr("cadnode.evaluation.intervals._RESAMPLE_COUNT", 10)


def run_cadnode(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--device", "cpu"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def run_training(corpus, recipe, *options):
    Path("recipe.toml").write_text(recipe)
    return run_cadnode("train", corpus, "--out", RUN_DIRECTORY, "--recipe", "recipe.toml", *options)


def test_cross_validation_on_masses_gives_mass_only_bundle_and_resumes(tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    cv2.imwrite(str(corpus / "0RCC.png"), np.zeros((900, 700), np.uint16))  # the reader refuses it
    run_training(corpus, CROSS_VALIDATION_RECIPE, "--jobs", 3)
    metrics = json.loads((RUN_DIRECTORY / "evaluation.json").read_text())["drawn"]
    assert list(metrics) == ["Breasts and exams", "Images", "Mass", "Grading"]
    assert (metrics["Images"]["Images"]["value"], metrics["Images"]["Not read"]["value"]) == (8, 1)

    def get_training_folds(directory):
        is_known = build_training_patient_predicate(load_bundle(RUN_DIRECTORY / directory).description)
        return {image.fold for image in load_corpus(corpus) if is_known(image)}

    assert get_training_folds("without-fold-0/networks") == {1}
    assert get_training_folds("without-fold-1-2/networks") == {0}
    assert get_training_folds("bundle") == {0, 1}
    evaluation = run_cadnode("evaluate", corpus, "--bundle", RUN_DIRECTORY / "bundle", "--fold", 1)
    assert "trained on some of these patients" in evaluation.stderr

    def get_checkpoint_times():
        return {path: path.stat().st_mtime_ns for path in RUN_DIRECTORY.glob("*/*.checkpoint")}

    checksum = load_bundle(RUN_DIRECTORY / "bundle").checksum
    checkpoint_times = get_checkpoint_times()
    run_training(corpus, CROSS_VALIDATION_RECIPE)
    assert {path.stem for path in checkpoint_times} == {"detector", "detector_teacher", "verifier", "verifier_teacher"}
    assert get_checkpoint_times() == checkpoint_times
    assert load_bundle(RUN_DIRECTORY / "bundle").checksum == checksum
    with pytest.raises(CadnodeError, match=r"run\.json has a different recipe"):
        run_training(corpus, "")


def test_training_on_all_label_kinds_learns_all_networks_and_writes_report(tmp_path):
    corpus = write_dicom_corpus(tmp_path / "site")
    write_patches(corpus)
    log = run_training(corpus, LEARNING_RECIPE).stderr
    assert "without-fold-0: detector: step 100 of 100" in log
    trained = load_bundle(RUN_DIRECTORY / "bundle")
    shipped = load_bundle(SHIPPED_BUNDLE)
    assert (trained.networks.keys(), trained.arrays.keys()) == (shipped.networks.keys(), shipped.arrays.keys())
    assert (trained.description.core_hours, trained.description.gpu_hours) == read_cost(RUN_DIRECTORY)
    assert trained.description.gpu_hours == 0
    assert json.loads((RUN_DIRECTORY / "without-fold-0" / "patches.json").read_text())[0][0]["malignant"] > 0
    held_out_metrics = json.loads((RUN_DIRECTORY / "evaluation.json").read_text())["<site>"]
    assert held_out_metrics["Mass"]["Shown: sensitivity"]["value"] == 1

    evaluate = ("evaluate", corpus, "--bundle", RUN_DIRECTORY / "bundle", "--json")
    metrics = json.loads(run_cadnode(*evaluate).stdout)["<site>"]
    assert metrics["Images"]["Breast Dice"]["value"] > 0.9
    assert metrics["Mass"]["Sensitivity at 0.25 FPI"]["value"] == 1
    assert metrics["Calcification cluster"]["Sensitivity at 1 FPI"]["value"] == 1
    page = Path("evaluation.html").read_text()
    assert all(f'alt="{title}"' in page for title in ("FROC", "ROC by image", "Calibration", "BI-RADS", "Density"))
    assert "&lt;site&gt;" in page and "<site>" not in page

    cross_validation = run_cadnode(*evaluate, "--distortion", "cascade", "--leave-out", "patient")
    sensitivity = json.loads(cross_validation.stdout)["<site>"]["Distortion"]["Overlap rule: sensitivity"]
    assert (sensitivity["value"], sensitivity["count"]) == (1, 4)


def test_fine_tuning_on_dicom_files_retains_calibration_and_detections(tmp_path):
    corpus = write_dicom_corpus(tmp_path / "site")
    for table in corpus.glob("*.csv"):  # one view with lesions is enough to train on
        table.write_text(re.sub("^1LMLO,.*\n", "", table.read_text(), flags=re.MULTILINE))
    summary = run_training(corpus, TUNING_RECIPE, "--from", "shipped").stdout
    assert re.search("Cancer breasts called: before 1.*, after 1", summary)
    assert "calibration of digital images is kept" in summary

    shipped = load_bundle(SHIPPED_BUNDLE)
    tuned = load_bundle(RUN_DIRECTORY / "bundle")
    assert tuned.description.origins[-1].checksum == shipped.checksum
    assert tuned.description.data_terms == shipped.description.data_terms | {"<site>": "not stated"}
    inherited_digests = compute_patient_digests([], shipped.description.training_patients)
    assert set(tuned.description.training_patients.split()) > set(inherited_digests.split())
    for name, is_retained in (("detector", False), ("tissue_segmenter", True)):
        weights = [bundle.networks[name].weights for bundle in (tuned, shipped)]
        assert all(np.array_equal(weights[0][key], weights[1][key]) for key in weights[1]) is is_retained
    assert tuned.description.scorers == shipped.description.scorers
    assert tuned.description.operating_points == shipped.description.operating_points

    reading = read_study([corpus / "0LCC", corpus / "0LMLO", corpus / "0RCC"], bundle=RUN_DIRECTORY / "bundle")
    assert [len(image.shown) for image in reading.images] == [0, 3, 3]
