"""A simulated screening site: the node's tables and the site's outcomes. No image is read for them."""

import csv
from datetime import date, timedelta

import numpy as np
from scipy.special import expit

STATIONS = {"Room 1": ("Make A", 0.0), "Room 2": ("Make A", 0.0), "Mobile unit": ("Make B", 0.5)}  # make, shift in odds
THRESHOLD = 0.25


def write_csv(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def make_score_columns(score):
    return {"score": score, "birads": 4 if score >= THRESHOLD else 1}


def simulate_site(directory, exams, prevalence=0.008):
    """Writes exams.csv, breasts.csv and outcomes.csv, and returns their rows."""
    random = np.random.default_rng(0)
    exam_rows = []
    breast_rows = []
    outcome_rows = []
    for number in range(exams):
        station_name = list(STATIONS)[number % len(STATIONS)]
        manufacturer, shift = STATIONS[station_name]
        density = random.integers(4)
        cancer = random.random() < prevalence
        side = "LR"[random.integers(2)] if cancer else ""
        visibility = random.normal(3.3 - 0.3 * density, 1.3) if cancer else 0
        exam = {
            "accession_number": f"{number + 1:07d}",
            "study_instance_uid": f"1.2.{number}",
            "patient_id": f"P{number}",
            "study_date": date(2026, 1, 1) + timedelta(number % 365),
            "age": random.integers(45, 75),
            "unit": station_name,
            "make": manufacturer,
            "status": "complete",
            "density": "abcd"[density],
            "model": "simulated",
        }
        scores = []
        for breast in "LR":
            logit = random.normal(-3 + shift) + (visibility if breast == side else 0)
            scores.append(round(float(expit(logit)), 4))
            breast_rows.append(exam | {"side": breast} | make_score_columns(scores[-1]))
        exam_rows.append(exam | make_score_columns(max(scores)))
        recalled = random.normal(visibility) > 1.7
        words = {"cancer": "yes" if cancer else "no", "side": side, "recalled": "yes" if recalled else "no"}
        outcome_rows.append({"accession number": exam["accession_number"]} | words)
    directory.mkdir(exist_ok=True)
    write_csv(directory / "exams.csv", exam_rows)
    write_csv(directory / "breasts.csv", breast_rows)
    write_csv(directory / "outcomes.csv", outcome_rows)
    return exam_rows, breast_rows, outcome_rows
