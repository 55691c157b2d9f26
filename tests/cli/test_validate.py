import json
import re

import numpy as np
import pytest
from openpyxl import Workbook
from sklearn.metrics import confusion_matrix, precision_score, recall_score, roc_auc_score

from tests.support.site import simulate_site, write_csv


@pytest.fixture
def site(tmp_path):
    return simulate_site(tmp_path, exams=240, prevalence=0.2)


@pytest.fixture
def without_charts(monkeypatch):
    """Skips the charts, which take most of the command's time."""
    monkeypatch.setattr("cadnode.evaluation.validation.page.render_main_charts", lambda validation: {})
    monkeypatch.setattr("cadnode.evaluation.validation.page.render_subgroup_chart", lambda subject, groups: None)


@pytest.fixture
def validate_command(command):
    def validate(outcomes="outcomes.csv", *options):
        code, output, errors = command("validate", ".", "--outcomes", outcomes, "--json", *options)
        assert code == 0, errors
        return json.loads(output)

    return validate


def get_column(rows, name):
    return np.array([row[name] for row in rows])


def test_metrics_match_scikit_learn(site, validate_command):
    exams, breasts, outcomes = site
    metrics = validate_command()
    cancer = get_column(outcomes, "cancer") == "yes"
    scores = get_column(exams, "score")
    predicted_positive = get_column(exams, "birads") == 4
    assert metrics["exam_auc"]["value"] == roc_auc_score(cancer, scores)
    assert metrics["exam_auc"]["low"] < metrics["exam_auc"]["value"] < metrics["exam_auc"]["high"]
    for point in [metrics, *metrics["thresholds"]]:
        predictions = predicted_positive if point["threshold"] is None else scores >= point["threshold"]
        assert point["sensitivity"]["value"] == recall_score(cancer, predictions)
        assert point["specificity"]["value"] == recall_score(~cancer, ~predictions)
        assert point["positive_predictive_value"]["value"] == precision_score(cancer, predictions)
        assert point["recall_rate"]["value"] == predictions.mean()
        assert point["cancers_per_1000"]["value"] == pytest.approx(1000 * np.mean(predictions & cancer))

    has_cancer = get_column(breasts, "side") == np.repeat(get_column(outcomes, "side"), 2)
    assert metrics["breast_auc"]["value"] == roc_auc_score(has_cancer, get_column(breasts, "score"))
    missed = get_column(breasts, "accession_number")[has_cancer & (get_column(breasts, "birads") < 4)]
    assert sorted(get_column(metrics["missed_cancers"], "accession_number")) == sorted(missed)

    for subject, name, members in (
        ("unit", "Room 2", get_column(exams, "unit") == "Room 2"),
        ("density", "c", get_column(exams, "density") == "c"),
        ("age", "50 to 59", get_column(exams, "age") // 10 == 5),
    ):
        assert metrics[f"by_{subject}"][name]["auc"]["value"] == roc_auc_score(cancer[members], scores[members])

    recalled = get_column(outcomes, "recalled") == "yes"
    (neither, _), (_, both) = confusion_matrix(recalled[cancer], predicted_positive[cancer])
    assert metrics["two_readers"]["both"]["cancers_called"] == both
    assert metrics["two_readers"]["either"]["cancers_called"] == cancer.sum() - neither


@pytest.mark.slow
@pytest.mark.usefixtures("without_charts")
def test_metrics_do_not_depend_on_the_spreadsheet_format(site, validate_command, tmp_path):
    sides = {"L": "left", "R": "Right", "": None}
    rows = [["Screening outcomes 2026"], [], ["Recall", "Accession No.", "CANCER", "Side", "Name"]]
    for row in reversed(site[2]):
        cancer = int(row["cancer"] == "yes")
        rows.append([row["recalled"].upper(), int(row["accession number"]), cancer, sides[row["side"]], "Zoë"])
    workbook = Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "saved.xlsx")
    lines = [";".join("" if cell is None else str(cell) for cell in row) for row in rows]
    (tmp_path / "saved.csv").write_text("\r\n".join(lines), "cp1252")
    assert validate_command("saved.xlsx") == validate_command("saved.csv") == validate_command()


def test_a_table_with_the_fixed_columns_alone_is_enough(validate_command, tmp_path):
    scores = {"a": 0.9, "b": 0.6, "c": 0.7, "d": 0.1}
    rows = [{"accession_number": name, "study_instance_uid": name, "score": score} for name, score in scores.items()]
    write_csv(tmp_path / "exams.csv", rows)
    (tmp_path / "outcomes.csv").write_text("accession number,cancer\na,yes\nb,yes\nc,no\nd,no\n")
    metrics = validate_command("outcomes.csv", "--threshold", 0.65)
    assert (metrics["exam_auc"]["value"], metrics["breast_auc"]) == (0.75, None)
    assert (metrics["sensitivity"]["value"], metrics["specificity"]["value"]) == (0.5, 0.5)
    assert validate_command()["called"] == 0


def test_report_escapes_identifiers_or_omits_them(site, validate_command, tmp_path):
    exams, _, outcomes = site
    unread = next(exam for exam, outcome in zip(exams, outcomes, strict=True) if outcome["cancer"] == "yes")
    unread["score"] = None
    for exam in exams[::2]:
        exam["unit"] = r"<script>$\bad$"
    write_csv(tmp_path / "exams.csv", exams)
    write_csv(tmp_path / "outcomes.csv", [*outcomes, outcomes[0] | {"accession number": "<b>stranger"}])
    metrics = validate_command()
    page = (tmp_path / "validation.html").read_text()
    assert metrics["left_out"]["not_read"][0]["accession_number"] == unread["accession_number"]
    assert "count as missed in the headline sensitivity" in page
    assert "&lt;b&gt;stranger" in page and unread["accession_number"] in page
    assert "<script>" not in page

    validate_command("outcomes.csv", "--no-identifiers")
    page = (tmp_path / "validation.html").read_text()
    assert "stranger" not in page
    assert not any(exam["accession_number"] in page for exam in exams)


@pytest.mark.usefixtures("without_charts")
def test_no_identifiers_holds_for_json_and_messages(site, command, tmp_path):
    exams, _, outcomes = site
    exams[0]["score"] = None
    exams[1]["accession_number"] = ""
    outcomes[2]["cancer"] = "Jane Doe"
    write_csv(tmp_path / "exams.csv", exams)
    write_csv(tmp_path / "outcomes.csv", outcomes)
    code, output, errors = command("validate", ".", "--outcomes", "outcomes.csv", "--json", "--no-identifiers")
    metrics = json.loads(output)
    assert code == 0
    assert metrics["missed_cancers"] and len(metrics["left_out"]) == 3
    assert "Exams left out: 1." in errors
    assert re.findall(r"(?<![\d.])0000\d{3}|1\.2\.\d|Jane|2026-", output + errors) == []


@pytest.mark.usefixtures("without_charts")
def test_an_unread_cancer_counts_as_missed_in_the_headline_sensitivity(validate_command, command, tmp_path):
    scores = {"found": 0.9, "missed": 0.1, "unread": None, "healthy": 0.2, "unread healthy": None}
    rows = [{"accession_number": name, "study_instance_uid": name, "score": score} for name, score in scores.items()]
    write_csv(tmp_path / "exams.csv", rows)
    write_csv(tmp_path / "outcomes.csv", [{"accession": name, "cancer": int("healthy" not in name)} for name in scores])
    metrics = validate_command("outcomes.csv", "--threshold", 0.5)
    assert (metrics["sensitivity"]["value"], metrics["sensitivity"]["count"]) == (1 / 3, 3)
    assert (metrics["sensitivity_of_read_exams"]["value"], metrics["unread_cancers"]) == (0.5, 1)
    assert "Sensitivity: 33.3%" in command("validate", ".", "--outcomes", "outcomes.csv", "--threshold", 0.5)[1]
    page = (tmp_path / "validation.html").read_text()
    assert "Sensitivity<b>33.3%" in page and "1 of the 3 exams" in page


def write_exams(directory, columns, rows):
    """Writes `rows` as both exams.csv and outcomes.csv."""
    rows = [
        {"accession_number": index + 1, "study_instance_uid": index} | dict(zip(columns, row, strict=True))
        for index, row in enumerate(rows)
    ]
    write_csv(directory / "exams.csv", rows)
    write_csv(directory / "outcomes.csv", rows)


@pytest.mark.usefixtures("without_charts")
def test_rule_out_never_includes_an_incomplete_or_unread_exam(command, tmp_path):
    rows = [
        ("complete", 0.1, 0.1, "low", False),
        ("complete", 0.2, 0.2, "low", True),
        ("complete", 0.4, 0.4, "intermediate", False),
        ("complete", 0.9, 0.9, "high", True),
        ("incomplete", None, 0.01, None, True),
        ("incomplete", 0.01, 0.01, "low", False),
        ("not_read", None, None, None, True),
        ("not_reported", None, None, None, False),
    ]
    write_exams(tmp_path, ("status", "score", "max_image_score", "triage", "cancer"), rows)
    metrics = json.loads(command("validate", ".", "--outcomes", "outcomes.csv", "--json")[1])
    table = [
        (row["score_below"], row["reading_saved"]["value"], row["cancers_lost"]["value"]) for row in metrics["rule_out"]
    ]
    assert table == [(None, 2 / 8, 1 / 4), (0.2, 1 / 8, 0), (0.4, 2 / 8, 1 / 4), (0.9, 3 / 8, 1 / 4)]
    counts = {band: selection["exams"] for band, selection in metrics["by_triage"].items()}
    assert counts == {"low": 2, "intermediate": 1, "high": 1, "none": 4}
    assert (metrics["never_ruled_out"], metrics["exams"]) == (4, 6)
    assert re.search(r"Triage low</th>\s*<td>2</td>\s*<td>25.0%", (tmp_path / "validation.html").read_text())
    assert re.search(r"Triage low +25.0% .* 1: 25.0%", command("validate", ".", "--outcomes", "outcomes.csv")[1])


@pytest.mark.parametrize(
    ("columns", "cells", "row_count"),
    [
        (("score",), (), 1),
        (("score", "status", "images_read"), ("complete", 4), 1),
        (("score", "status", "images_read"), ("complete", 2), 0),
        (("max_image_score",), (), 0),
    ],
    ids=["other product", "0.3.0", "0.3.0 with missing views", "all incomplete"],
)
def test_rule_out_of_tables_without_bands(validate_command, tmp_path, columns, cells, row_count):
    write_exams(tmp_path, ("cancer", *columns), [(False, 0.1, *cells), (True, 0.9, *cells)])
    metrics = validate_command()
    assert (metrics["exam_auc"]["value"], metrics["by_triage"], len(metrics["rule_out"])) == (1, {}, row_count)


@pytest.mark.usefixtures("without_charts")
def test_listed_cancer_without_accession_number_gives_a_warning(site, validate_command, tmp_path):
    cancers = [row for row in site[2] if row["cancer"] == "yes"]
    cancers[0]["accession number"] = ""
    write_csv(tmp_path / "register.csv", cancers)
    metrics = validate_command("register.csv", "--unlisted-are-normal")
    assert metrics["cancers"] == len(cancers) - 1
    assert any("cannot be understood (1)" in caution for caution in metrics["cautions"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("elsewhere", "--outcomes", "outcomes.csv"), "has no exams.csv"),
        ((".", "--outcomes", "exams.csv"), "Missing: cancer"),
        ((".", "--outcomes", "others.csv"), "No exam that was read has an outcome"),
        ((".", "--outcomes", "outcomes.csv", "--out", "outcomes.csv"), "must end in .html"),
        ((".", "--outcomes", "outcomes.csv", "--threshold", "nan"), "from 0 to 1"),
    ],
)
def test_invalid_input_prints_the_cause(site, command, tmp_path, arguments, message):
    (tmp_path / "others.csv").write_text("accession,cancer\nX1,yes\n")
    code, _, errors = command("validate", *arguments)
    assert code == 1
    assert message in errors
    assert not (tmp_path / "validation.html").exists()
