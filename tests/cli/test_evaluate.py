import json

import pytest

from tests.support.corpus import write_corpus
from tests.support.images import SPACING


@pytest.mark.slow
def test_evaluate_reports_each_dataset_by_breast_without_lesion_labels(command, tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    (corpus / "findings.csv").unlink()
    (corpus / "images.csv").write_text(
        "image_id;dataset;patient_id;fold;file;acquisition;row_spacing_mm;column_spacing_mm;malignant\n"
        f"a;diagnostic;p0;0;0LCC.png;Digital;{SPACING};{SPACING};yes\n"
        f"b;diagnostic;p1;0;0RCC.png;Digital;{SPACING};{SPACING};no\n"
        f"c;healthy;p2;0;0RMLO.png;Digital;{SPACING};{SPACING};no\n"
    )
    code, output, _ = command("evaluate", corpus, "--json")
    metrics = {name: sections["Breasts and exams"] for name, sections in json.loads(output).items()}
    assert code == 0
    assert set(metrics) == {"diagnostic", "healthy"}
    assert metrics["diagnostic"]["Breast AUC"]["value"] == 1
    assert metrics["diagnostic"]["Breast AUC"]["low"] < 0.5
    assert "Breast AUC" not in metrics["healthy"]
    assert metrics["healthy"]["Clear breasts called"]["value"] == 0
    assert metrics["healthy"]["Clear breasts called"]["count"] == 1
    assert 'alt="ROC by breast and exam"' in (tmp_path / "evaluation.html").read_text()


def test_evaluate_names_the_filter_that_leaves_no_image(command, tmp_path, monkeypatch):
    corpus = write_corpus(tmp_path / "corpus")
    assert "no labelled image in that --dataset" in command("evaluate", corpus, "--dataset", "other")[2]
    assert "no such image in that --fold" in command("evaluate", corpus, "--fold", 7)[2]
    monkeypatch.setattr(
        "cadnode.corpus.patient_digests.build_training_patient_predicate", lambda description: lambda image: True
    )
    assert "trained on all of these patients" in command("evaluate", corpus)[2]
