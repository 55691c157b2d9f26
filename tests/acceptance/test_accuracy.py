"""Accuracy of the shipped model and threshold on fold 0 of each source. `pytest -s` prints the measured values."""

from operator import ge, le

import pytest

from cadnode.corpus.dataset import load_corpus
from cadnode.corpus.patient_digests import build_training_patient_predicate
from cadnode.evaluation.metrics import DatasetMetrics
from cadnode.evaluation.predictions import combine_studies, read_images
from tests.support.peers import get_test_data_path

BREASTS = "Breasts and exams"
# Section, metric, comparison and bound. Most bounds allow one more error than measured, since CPUs round differently.
BOUNDS = {
    "cesm": [
        ("Images", "Not read", le, 1),
        (BREASTS, "Breast AUC", ge, 0.84),
        (BREASTS, "Cancer breasts called", ge, 0.79),
        (BREASTS, "Cancer breasts localized", ge, 0.75),
        (BREASTS, "Cancer-free breasts called", le, 0.22),
        (BREASTS, "Clear breasts called", le, 0.16),
        (BREASTS, "Normal breasts called", le, 0.14),
    ],
    "cmmd": [
        ("Images", "Not read", le, 0),
        (BREASTS, "Breast AUC", ge, 0.7),
        (BREASTS, "Cancer breasts called", ge, 0.67),
        (BREASTS, "Cancer breasts localized", ge, 0.63),
        (BREASTS, "Calcification cancer breasts localized", ge, 0.44),
        (BREASTS, "Cancer-free breasts called", le, 0.45),
        ("Mass", "Sensitivity at 0.5 FPI", ge, 0.8),
        ("Mass", "Dice", ge, 0.76),
    ],
    "inbreast": [
        ("Images", "Not read", le, 0),
        (BREASTS, "Breast AUC", ge, 0.97),
        (BREASTS, "Cancer breasts called", ge, 1),
        (BREASTS, "Cancer breasts localized", ge, 1),
        (BREASTS, "Clear breasts called", le, 0.17),
        (BREASTS, "Marks on a clear image", le, 0.1),
        ("Mass", "Sensitivity at 0.25 FPI", ge, 0.86),
        ("Calcification cluster", "Sensitivity at 0.5 FPI", ge, 0.73),
        ("Grading", "Malignancy AUC by image", ge, 0.95),
    ],
    "cbis": [
        ("Images", "Not read", le, 0),
        (BREASTS, "Breast AUC", ge, 0.86),
        (BREASTS, "Cancer breasts called", ge, 0.88),
        (BREASTS, "Cancer breasts localized", ge, 0.82),
        (BREASTS, "Cancer-free breasts called", le, 0.5),
        ("Mass", "Sensitivity at 0.5 FPI", ge, 0.74),
        ("Mass", "Dice", ge, 0.76),
        ("Distortion", "Sensitivity at 0.5 FPI", ge, 0.71),
    ],
    "mias": [
        ("Images", "Not read", le, 0),
        (BREASTS, "Breast AUC", ge, 0.9),
        (BREASTS, "Cancer breasts called", ge, 0.71),
        (BREASTS, "Cancer breasts localized", ge, 0.57),
        (BREASTS, "Normal breasts called", le, 0.19),
    ],
    "screening": [
        ("Images", "Not read", le, 0),
        (BREASTS, "Normal breasts called", le, 0.5),
        (BREASTS, "Marks on a clear image", le, 0.5),
    ],
}
PATIENT_STRIDES = {"cmmd": 3, "cbis": 5}  # only every nth patient is read, to limit the run time


@pytest.fixture(scope="module")
def corpus():
    return load_corpus(get_test_data_path("data"))


def select_images(corpus, dataset):
    images = [image for image in corpus if image.dataset == dataset and image.fold == 0]
    patient_ids = sorted({image.patient_id for image in images})[:: PATIENT_STRIDES.get(dataset, 1)]
    return [image for image in images if image.patient_id in patient_ids]


@pytest.mark.parametrize("dataset", BOUNDS)
def test_shipped_model_meets_accuracy_bounds_on_held_out_patients(reader, corpus, dataset):
    images = select_images(corpus, dataset)
    assert not any(map(build_training_patient_predicate(reader.bundle.description), images))
    metrics = DatasetMetrics(combine_studies(reader.combine, read_images(reader, images))).compute_table()
    violations = []
    for section, name, compare, bound in BOUNDS[dataset]:
        estimate = metrics[section][name]
        description = f"{dataset}, {section}, {name}: {estimate}; expected {compare.__name__} {bound}"
        print(description)
        if not compare(estimate.value, bound):
            violations.append(description)
    assert violations == []
