import pytest

from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.evaluation.metrics import evaluate_datasets
from cadnode.evaluation.predictions import Prediction
from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind, Shape
from cadnode.findings.mammogram import Acquisition
from tests.support.findings import make_finding


def make_label(kind, x=5, **fields):
    return Label(image_id="image", kind=kind, x0=x - 5, y0=0, x1=x + 5, y1=10, **fields)


def make_prediction(name, score, findings=(), kinds=(), dataset="site", shape="", labels=(), **fields):
    """The name is patient, side and view. A score of 0.5 or more is predicted positive, and None is not read."""
    patient, side, view = name.split()
    labels = [*labels, *(make_label(kind, shape=shape) for kind in kinds)]
    identity = {"image_id": name, "patient_id": patient, "study_id": patient, "laterality": side, "view": view}
    image = CorpusImage(dataset=dataset, fold=0, file=name, labels=labels, **identity, **fields)
    if score is None:
        return Prediction(image, None)
    birads = 4 if score >= 0.5 else 1
    assessment = Assessment(tuple(findings), birads, score, Acquisition.DIGITAL, searched=tuple(LesionKind))
    return Prediction(image, assessment, mm_per_pixel=0.44)


def compute_values(predictions, section, dataset="site"):
    metrics = evaluate_datasets(predictions)[dataset].compute_table()
    assert next(iter(metrics)) == "Breasts and exams"
    return {name: (estimate.value, estimate.count) for name, estimate in metrics[section].items()}


def test_breast_metrics_match_worked_example():
    mark = make_finding(0.9, point=0)
    predictions = [
        make_prediction("a L CC", 0.6, [mark, make_finding(0.1)], malignant=False),
        make_prediction("a L MLO", 0.1, malignant=False),
        make_prediction("a R CC", 0.2, malignant=False),
        make_prediction("b L CC", 0.9, [mark], malignant=True),
        make_prediction("b R CC", 0.3, malignant=False),
        make_prediction("c L CC", None, malignant=True),  # counts as missed
        make_prediction("d L CC", None, malignant=False),  # excluded
        make_prediction("e L CC", 0.95, [mark], ["mass"], malignant=False),  # benign: neither clear nor cancer
    ]
    assert compute_values(predictions, "Breasts and exams") == {
        "Clear breasts called": (1 / 3, 3),
        "Cancer-free breasts called": (0.5, 4),
        "Normal breasts called": (1 / 3, 3),
        "Clear exams called": (1, 1),
        "Cancer breasts called": (0.5, 2),
        "Cancer exams called": (0.5, 2),
        "Marks on a clear image": (0.25, 4),
        "Breast AUC": (3 / 8, 6),
        "Exam AUC": (1 / 4, 4),
    }


def test_cancer_free_clear_and_normal_breasts_are_nested_subsets():
    predictions = [
        make_prediction("a L CC", 0.1, malignant=False, birads=1),
        make_prediction("b L CC", 0.9, kinds=["unspecified"], malignant=False, birads=2),
        make_prediction("c L CC", 0.9, kinds=["mass"], malignant=False, birads=4),
        make_prediction("d L CC", 0.9, malignant=True, birads=1),
    ]
    metrics = compute_values(predictions, "Breasts and exams")
    assert metrics["Cancer-free breasts called"] == (2 / 3, 3)
    assert metrics["Clear breasts called"] == (1 / 2, 2)
    assert metrics["Normal breasts called"] == (0, 1)


@pytest.mark.parametrize(
    ("mark", "expected_localized", "expected_calcification_localized"),
    [
        pytest.param(make_finding(0.9, 5, point=0), 1, 0, id="on unspecified region"),
        pytest.param(make_finding(0.9, 5, LesionKind.CALCIFICATION_CLUSTER, point=0), 1, 0, id="other kind"),
        pytest.param(make_finding(0.9, 25, LesionKind.CALCIFICATION_CLUSTER, point=0), 1, 1, id="on cluster"),
        pytest.param(make_finding(0.9, 25, point=0), 1, 1, id="mass mark on cluster"),
        pytest.param(make_finding(0.9, 25), 0, 0, id="not shown"),
        pytest.param(make_finding(0.9, 45, point=0), 0, 0, id="on single calcification"),
        pytest.param(make_finding(0.9, 65, point=0), 0, 0, id="on benign mass"),
        pytest.param(make_finding(0.9, 85, point=0), 0, 0, id="on label coordinates of other view"),
    ],
)
def test_localization_requires_shown_mark_on_lesion(mark, expected_localized, expected_calcification_localized):
    labels = [
        make_label("unspecified", 5),
        make_label("calcification_cluster", 25),
        make_label("calcification", 45),
        make_label("mass", 65, malignant=False),
    ]
    predictions = [
        make_prediction("a L CC", 0.9, [mark], labels=labels, malignant=True),
        make_prediction("a L MLO", 0.1, labels=[make_label("mass", 85)], malignant=True),
    ]
    metrics = compute_values(predictions, "Breasts and exams")
    assert metrics["Cancer breasts localized"] == (expected_localized, 1)
    assert metrics["Calcification cancer breasts localized"] == (expected_calcification_localized, 1)


def test_localization_counts_refused_cancers_and_excludes_unlabelled_ones():
    marks = [make_finding(0.9, point=0)]
    predictions = [
        make_prediction("a L CC", 0.9, marks, ["mass"], malignant=True),
        make_prediction("b L CC", None, kinds=["calcification_cluster"], malignant=True),
        make_prediction("c L CC", 0.9, marks, malignant=True),
        make_prediction("d L CC", 0.9, marks, ["calcification_cluster"], malignant=False),
    ]
    metrics = compute_values(predictions, "Breasts and exams")
    assert metrics["Cancer breasts localized"] == (0.5, 2)
    assert metrics["Calcification cancer breasts localized"] == (0, 1)


def test_radiologist_and_model_are_compared_on_the_same_breasts():
    predictions = [
        make_prediction("a L CC", 0.9, malignant=True, birads=3),
        make_prediction("a L MLO", 0.1, malignant=True, birads=6),
        make_prediction("b L CC", 0.8, malignant=True, birads=2),
        make_prediction("c L CC", 0.1, malignant=False, birads=4),
        make_prediction("d L CC", 0.2, malignant=False, birads=2),
        make_prediction("e L CC", 0.1, malignant=True, birads=0),  # excluded: no category
        make_prediction("f L CC", 0.1, birads=5),  # excluded: no pathology
        make_prediction("g L CC", None, malignant=False, birads=4),  # excluded: refused and cancer-free
    ]
    assert compute_values(predictions, "Radiologist and model") == {
        "Radiologist: sensitivity": (0.5, 2),
        "Model: sensitivity": (1, 2),
        "Radiologist: false-positive rate": (0.5, 2),
        "Model: false-positive rate": (0, 2),
        "Radiologist: AUC": (2.5 / 4, 4),
        "Model: AUC": (1, 4),
    }


def test_radiologist_is_not_scored_without_pathology():
    predictions = [make_prediction("a L CC", 0.9, birads=5), make_prediction("b L CC", 0.1, birads=1)]
    assert "Radiologist and model" not in evaluate_datasets(predictions)["site"].compute_table()


def test_lesion_without_own_pathology_is_not_counted_as_cancer_among_several():
    fields = {"malignant": True, "findings_complete": True}
    predictions = [
        make_prediction("a L CC", 0.9, [make_finding(0.9, point=0)], ["mass", "calcification"], **fields),
        make_prediction("b L CC", 0.1, [], ["mass", "unspecified"], **fields),
    ]
    assert compute_values(predictions, "Mass")["Shown: cancers"] == (1, 1)


def test_distortion_sensitivity_is_reported_at_published_rate_with_wide_interval():
    def make_distortion(score, x):
        return make_finding(score, x, LesionKind.DISTORTION)

    predictions = [
        make_prediction(
            "a L CC", 0.9, [make_distortion(0.9, 5)], ["distortion"], malignant=True, findings_complete=True
        ),
        make_prediction(
            "b L CC", 0.9, [make_distortion(0.4, 5), make_distortion(0.5, 99)], ["distortion"], findings_complete=True
        ),
    ]
    metrics = evaluate_datasets(predictions)["site"].compute_table()["Distortion"]
    assert metrics["Sensitivity at 0.46 FPI"].value == 0.5
    assert str(metrics["Sensitivity at 0.5 FPI"]) == "1.000 (0.00-1.00) n=2"


def test_pairing_rate_counts_only_marks_with_same_pair_id():
    predictions = []
    for patient, pair in (("a", 1), ("b", None)):
        for view in ("CC", "MLO"):
            marks = [make_finding(0.9, point=0, pair=pair)]
            predictions.append(make_prediction(f"{patient} L {view}", 0.9, marks, ["mass"], birads=5))
    grading = compute_values(predictions, "Grading")
    assert grading["Lesions shown in both views: paired"] == (0.5, 2)
    assert grading["BI-RADS error"] == (1, 4)


def test_lobular_label_counts_as_oval():
    found = [make_finding(0.9, shape=Shape.OVAL)]
    shapes = ("Lobular", "LOBULATED", "round")
    predictions = [
        make_prediction(f"{shape} L CC", 0.9, found, ["mass"], shape=shape, malignant=True) for shape in shapes
    ]
    assert compute_values(predictions, "Mass")["Shape agrees"] == (2 / 3, 3)


def test_cancer_counts_as_shown_under_either_soft_tissue_kind():
    as_distortion = [make_finding(0.9, 5, LesionKind.DISTORTION, point=0)]
    predictions = [
        make_prediction("a L CC", 0.9, as_distortion, ["mass"], malignant=True, findings_complete=True),
        make_prediction("b L CC", 0.1, [], ["mass"], malignant=True, findings_complete=True),
        make_prediction("c L CC", 0.1, [], ["mass"], malignant=False, findings_complete=True),
    ]
    assert compute_values(predictions, "Mass")["Shown: cancers"] == (0.5, 2)
