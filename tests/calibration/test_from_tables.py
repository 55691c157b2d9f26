from dataclasses import replace

import numpy as np
import pytest

from cadnode.calibration.candidates import read_candidates
from cadnode.calibration.from_tables import calibrate_site
from cadnode.calibration.refitting import apply_weight_deltas, assign_bags
from cadnode.calibration.site import select_site
from cadnode.calibration.summary import format_summary
from cadnode.calibration.targets import Metric, Target
from cadnode.errors import CadnodeError
from cadnode.evaluation.validation.cohort import join_outcomes
from cadnode.evaluation.validation.result_tables import read_exams
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.findings.triage_reference import select_reference
from cadnode.reader.model.linear_scorers import LinearModel
from tests.support.site import make_score_columns, write_csv

DIGITAL = Acquisition.DIGITAL
EXAM_COUNT = 600
SOFT_TISSUE = LinearModel(weights={"detector": 1, "malignant": 0})
CLUSTER = LinearModel(weights={"density": 1}, bias=-0.5)


@pytest.fixture
def bundle(reader):
    suspicion = {
        kind: dict.fromkeys(Acquisition, SOFT_TISSUE if kind.is_soft_tissue else CLUSTER) for kind in LesionKind
    }
    scorers = reader.bundle.description.scorers.model_copy(update={"suspicion": suspicion})
    return replace(reader.bundle, description=reader.bundle.description.model_copy(update={"scorers": scorers}))


@pytest.fixture
def simulate(bundle, tmp_path):
    """Every sixth exam has a cancer on the left. The initial scorer gives the feature `malignant` no weight."""

    def simulate(malignant=0.0, shift_of_b=0.0, outcomes=True):
        random = np.random.default_rng(0)
        exams = []
        lesions = []
        for number in range(EXAM_COUNT):
            cancer = number % 6 == 0
            manufacturer = "A" if number < EXAM_COUNT / 2 else "B"
            level = -3 + (shift_of_b if manufacturer == "B" else 0)
            exam = {"accession_number": number + 1, "study_instance_uid": f"1.{number}", "patient_id": f"'={number}"}
            exam |= {
                "make": manufacturer,
                "acquisition": "digital",
                "model": bundle.checksum,
                "cancer": cancer,
                "side": "L",
            }
            exam_lesions = []
            for side in "LR":
                for kind in LesionKind:
                    is_true = cancer and side == "L" and kind is LesionKind.MASS
                    features = {"density": random.normal(level)}
                    if kind.is_soft_tissue:
                        means = (level + 2, malignant) if is_true else (level, 0)
                        features = dict(zip(SOFT_TISSUE.weights, random.normal(means), strict=True))
                    suspicion = bundle.description.scorers.suspicion[kind][DIGITAL].score(features)
                    columns = {f"feature_{name}": features.get(name) for name in ("detector", "malignant", "density")}
                    exam_lesions.append(exam | {"side": side, "kind": kind, "suspicion": suspicion} | columns)
            exams.append(exam | make_score_columns(max(lesion["suspicion"] for lesion in exam_lesions)))
            lesions += exam_lesions
        write_csv(tmp_path / "exams.csv", exams)
        write_csv(tmp_path / "lesions.csv", lesions)
        read = read_exams(tmp_path)
        cohort = join_outcomes(read, tmp_path / "exams.csv") if outcomes else None
        return select_site(read, cohort, bundle.checksum, 100), lesions

    return simulate


@pytest.fixture
def calibrate(bundle, tmp_path):
    return lambda site, target, min_exam_count=100: calibrate_site(
        bundle, site, tmp_path / "lesions.csv", target, min_exam_count
    )


def compute_scores(bundle, lesions):
    """Returns each exam's score under the scorers of `bundle`."""
    suspicion = bundle.description.scorers.suspicion
    scores = []
    for lesion in lesions:
        features = {name.removeprefix("feature_"): value for name, value in lesion.items()}
        scores.append(suspicion[lesion["kind"]][DIGITAL].score(features))
    return np.reshape(scores, (EXAM_COUNT, -1)).max(axis=1)


def list_references(bundle, lesions):
    manufacturers = [lesion["make"] for lesion in lesions[:: len(lesions) // EXAM_COUNT]]
    return [
        select_reference(bundle.description.triage_references, DIGITAL, manufacturer) for manufacturer in manufacturers
    ]


def predict_positive(bundle, lesions):
    """Returns the mask of the exams that the manifest of `bundle` puts in the band high."""
    return compute_scores(bundle, lesions) >= [reference.high_from for reference in list_references(bundle, lesions)]


def test_each_manufacturer_reaches_target_recall_rate_without_outcomes(simulate, calibrate, bundle):
    site, lesions = simulate(shift_of_b=1.5, outcomes=False)
    calibration = calibrate(site, Target(Metric.RECALL_RATE, 0.1))
    assert predict_positive(calibration.bundle, lesions).reshape(2, -1).mean(axis=1).tolist() == [0.1, 0.1]
    assert "cannot show" in "".join(format_summary(site, calibration))
    after = calibration.bundle.description
    assert after.origins[-1].checksum == bundle.checksum
    for name in ("scorers", "operating_points", "distortion_points", "highly_suggestive_from"):
        assert getattr(after, name) == getattr(bundle.description, name)
    film_references = [
        select_reference(info.triage_references, Acquisition.FILM, "A") for info in (after, bundle.description)
    ]
    assert film_references[0] == film_references[1]

    references = list_references(calibration.bundle, lesions)
    ranks = [reference.get_rank(score) for reference, score in zip(references, site.sample.scores, strict=True)]
    for manufacturer_ranks in np.reshape(ranks, (2, -1)):
        assert np.bincount(manufacturer_ranks).tolist() == [0] + [30] * 10


def test_specificity_and_ranks_are_of_the_cancer_free_exams(simulate, calibrate):
    site, lesions = simulate()
    calibration = calibrate(site, Target(Metric.SPECIFICITY, 0.9))
    assert predict_positive(calibration.bundle, lesions)[~site.cancer].mean() == 0.1
    [reference] = calibration.references
    assert reference.exam_count == 500
    assert np.mean(site.sample.scores[~site.cancer] < reference.low_below) == 0.7


def test_prevalence_weights_the_recall_rate(simulate, calibrate):
    site, lesions = simulate()
    calibration = calibrate(site, Target(Metric.RECALL_RATE, 0.05, prevalence=0.01))
    is_high = predict_positive(calibration.bundle, lesions)
    recall_rate = 0.01 * is_high[site.cancer].mean() + 0.99 * is_high[~site.cancer].mean()
    assert 0.048 <= recall_rate <= 0.05
    assert is_high.mean() > 0.09
    assert "Where 1.00% of the exams have cancer" in format_summary(site, calibration)[-1]


def test_a_second_calibration_replaces_the_references_and_retains_the_trained_scorers(
    simulate, calibrate, bundle, tmp_path
):
    site, _ = simulate(malignant=3, shift_of_b=1.5)
    first = calibrate(site, Target(Metric.RECALL_RATE, 0.2))
    assert len(first.references) > 1
    scorers = first.bundle.description.scorers
    candidates = read_candidates(tmp_path / "lesions.csv", site, bundle.description.scorers)
    refitted_twice = apply_weight_deltas(scorers, DIGITAL, candidates, np.ones(candidates.rows.shape[1]))
    assert refitted_twice.trained_suspicion == scorers.trained_suspicion == bundle.description.scorers.suspicion

    site, _ = simulate(outcomes=False)
    second = calibrate_site(first.bundle, site, tmp_path / "lesions.csv", Target(Metric.RECALL_RATE, 0.1), 100)
    references = second.bundle.description.triage_references
    assert [reference.make for reference in references if reference.acquisition is DIGITAL] == [""]


def test_scorers_are_retained_without_significant_improvement(simulate, calibrate, bundle):
    site, lesions = simulate()
    calibration = calibrate(site, Target(Metric.SENSITIVITY, 0.9))
    assert calibration.bundle.description.scorers == bundle.description.scorers
    assert "not clearly better" in calibration.refit_error
    assert predict_positive(calibration.bundle, lesions)[site.cancer].mean() == 0.9


def test_refit_learns_predictive_feature(simulate, calibrate):
    site, lesions = simulate(malignant=3)
    calibration = calibrate(site, Target(Metric.RECALL_RATE, 0.2))
    suspicion = calibration.bundle.description.scorers.suspicion
    assert calibration.refit_error is None
    assert calibration.auc_difference.low > 0.05
    assert suspicion[LesionKind.MASS][DIGITAL].weights["malignant"] > 1
    assert suspicion[LesionKind.MASS] == suspicion[LesionKind.DISTORTION]
    assert suspicion[LesionKind.MASS][Acquisition.FILM] == SOFT_TISSUE
    predicted_positive = predict_positive(calibration.bundle, lesions)
    assert predicted_positive.mean() == 0.2
    assert predicted_positive[site.cancer].mean() > 0.85
    assert "refitted" in format_summary(site, calibration)[1]


def test_assign_bags_puts_true_candidates_only_on_cancer_side(simulate):
    site, _ = simulate()
    bags, has_cancer = assign_bags(site, exams=np.array([0, 0, 0, 1, 1]), sides=np.array(["L", "", "R", "L", "R"]))
    assert has_cancer[bags].tolist() == [True, True, False, False, False]
    assert len(set(bags)) == 4


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text[: text.index("\n", len(text) // 2)], "does not give the scores"),
        (lambda text: text.replace("feature_", "other_"), "has no features"),
        (lambda text: text.replace(",", ";"), "export it again"),
    ],
)
def test_corrupt_lesion_table_skips_refit_but_sets_threshold(simulate, calibrate, tmp_path, damage, reason):
    site, lesions = simulate(malignant=3)
    path = tmp_path / "lesions.csv"
    path.write_text(damage(path.read_text()))
    calibration = calibrate(site, Target(Metric.RECALL_RATE, 0.2))
    assert reason in calibration.refit_error
    assert predict_positive(calibration.bundle, lesions).mean() == 0.2


def test_assign_folds_groups_by_patient_and_stratifies_by_cancer(simulate):
    site, _ = simulate()
    site = replace(site, sample=replace(site.sample, patients=np.arange(EXAM_COUNT) // 2))
    folds = site.assign_folds(5)
    assert (folds[::2] == folds[1::2]).all()
    assert np.bincount(folds[site.cancer]).tolist() == [20] * 5


def test_calibration_rejects_too_few_cases_and_other_models(simulate, calibrate, bundle):
    site, _ = simulate()
    with pytest.raises(CadnodeError, match="needs 120 cancers, and there are 100"):
        calibrate(site, Target(Metric.SENSITIVITY, 0.9), min_exam_count=600)
    with pytest.raises(CadnodeError, match="needs 501 cancer-free exams, and there are 500"):
        calibrate(site, Target(Metric.SPECIFICITY, 0.9), min_exam_count=1002)
    with pytest.raises(CadnodeError, match=r"needs 601 read exams.* There are 600"):
        select_site(site.exams, None, bundle.checksum, 601)
    with pytest.raises(CadnodeError, match="Name its --bundle"):
        select_site(site.exams, None, "f" * 64, 100)
