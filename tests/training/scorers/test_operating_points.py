from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.evaluation.predictions import Prediction
from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.triage_reference import TriageReference
from cadnode.training.scorers.calibration import Calibration
from cadnode.training.scorers.operating_points import compute_thresholds, fit_triage_references, list_negative_scores
from tests.support.findings import make_finding


def make_prediction(patient, view, findings, **labels):
    image = CorpusImage(
        image_id=f"{patient}{view}",
        dataset="site",
        patient_id=str(patient),
        study_id=str(patient),
        fold=0,
        file=Path(),
        laterality="L",
        view=view,
    )
    return Prediction(
        image.model_copy(update={"findings_complete": True, **labels}),
        Assessment(tuple(findings), 1, 0, Acquisition.DIGITAL),
    )


def test_thresholds_give_false_positive_rates_per_breast():
    suspicions = np.random.default_rng(0).random((400, 2, 3))
    predictions = [
        make_prediction(patient, view, [make_finding(0.5, suspicion=value) for value in values])
        for patient, breast in enumerate(suspicions)
        for view, values in zip(("CC", "MLO"), breast, strict=True)
    ]
    thresholds = compute_thresholds(predictions, (0.05, 0.1, 0.3))
    positive_rates = [
        (suspicions.max(axis=(1, 2)) >= threshold).mean() for threshold in thresholds[Acquisition.DIGITAL]
    ]
    assert positive_rates == pytest.approx([0.05, 0.1, 0.3], abs=0.005)
    assert thresholds[Acquisition.FILM] == thresholds[Acquisition.DIGITAL]


@pytest.mark.parametrize(("is_complete", "expected"), [(True, [0.2]), (False, [])])
def test_fully_labelled_cancer_breast_gives_negative_score_outside_its_lesion(is_complete, expected):
    labels = (Label(image_id="1CC", kind="mass", x0=0, y0=0, x1=10, y1=10),)
    findings = [make_finding(0.9, suspicion=0.9), make_finding(0.3, x=40, suspicion=0.2)]
    cancer = make_prediction(1, "CC", findings, labels=labels, malignant=True, findings_complete=is_complete)
    assert list_negative_scores([cancer]) == expected


def test_triage_reference_uses_cancer_free_exams():
    scores = np.linspace(0.01, 0.5, 100)
    cancer_free = [
        make_prediction(index, "CC", [make_finding(0.5, suspicion=score)], malignant=False)
        for index, score in enumerate(scores)
    ]
    cancers = [
        make_prediction(100 + index, "CC", [make_finding(0.9, suspicion=0.9)], malignant=True) for index in range(50)
    ]
    references = fit_triage_references(cancer_free + cancers)
    assert {reference.acquisition for reference in references} == set(Acquisition)
    for reference in references:
        assert (np.mean(scores < reference.low_below), np.mean(scores >= reference.high_from)) == (0.7, 0.1)
        assert np.bincount([reference.get_rank(score) for score in scores]).tolist() == [0] + [10] * 10
    assert fit_triage_references(cancer_free[:19] + cancers) == ()


def test_retain_acquisitions_keeps_reference_and_trained_values(reader):
    film, digital = Acquisition.FILM, Acquisition.DIGITAL
    base = Calibration.from_description(reader.bundle.description)
    previous = replace(
        base,
        scorers=base.scorers.model_copy(update={"trained_suspicion": base.scorers.suspicion}),
        trained_thresholds={LesionKind.MASS: {film: 0.1, digital: 0.2}},
        triage_references=tuple(TriageReference(acquisition, 0.1, 0.2) for acquisition in Acquisition),
    )
    fitted = replace(
        base, triage_references=tuple(TriageReference(acquisition, 0.3, 0.4) for acquisition in Acquisition)
    )
    merged = fitted.retain_acquisitions(previous, [film])
    assert {reference.acquisition: reference.high_from for reference in merged.triage_references} == {
        film: 0.2,
        digital: 0.4,
    }
    assert merged.trained_thresholds == {LesionKind.MASS: {film: 0.1}}
    assert list(merged.scorers.trained_suspicion[LesionKind.MASS]) == [film]
