"""How long `cadnode calibrate` takes for 10,000 simulated exams, whose candidates have random features."""

import re
import time

import numpy as np
import pandas as pd
from scipy.special import expit

from cadnode.findings.mammogram import Acquisition
from cadnode.reader.model.bundle_io import SHIPPED_BUNDLE, load_bundle
from cadnode.results.tables.columns import FEATURE_PREFIX, Table
from tests.benchmarks.common import run_cadnode, scale_count
from tests.support.site import simulate_site

CANDIDATES = 16  # of each kind, in an exam
PREVALENCE = 0.01
GOALS = {"without outcomes": (), "with outcomes": ("--outcomes", "outcomes.csv")}


def make_candidate_rows(exams, kind, scorer, random):
    """The rows of lesions.csv for one kind."""
    rows = exams.loc[exams.index.repeat(CANDIDATES), ["study_instance_uid", "patient_id"]]
    weights = np.array(list(scorer.weights.values()))
    # Scaled so that the logits have unit variance, whatever the shipped weights are.
    features = random.normal(0, 1 / np.linalg.norm(weights), (len(rows), len(weights))).round(4)
    logits = features @ weights + scorer.bias
    rows[[FEATURE_PREFIX + name for name in scorer.weights]] = features
    return rows.assign(kind=kind, side=random.choice(["L", "R"], len(rows)), suspicion=expit(logits).round(6))


def write_tables(directory, count):
    """Writes tables that the shipped model could have made, and outcomes. Returns the number of candidates."""
    bundle = load_bundle(SHIPPED_BUNDLE)
    random = np.random.default_rng(0)
    exam_rows, _, _ = simulate_site(directory, count, prevalence=PREVALENCE)
    exams = pd.DataFrame(exam_rows).assign(model=bundle.checksum, acquisition=Acquisition.DIGITAL)
    scorers = bundle.description.scorers.suspicion
    lesions = pd.concat(
        make_candidate_rows(exams, kind, kind_scorers[Acquisition.DIGITAL], random)
        for kind, kind_scorers in scorers.items()
    )
    exams["score"] = lesions["suspicion"].groupby(level=0).max()
    exams["birads"] = np.where(exams["score"] > exams["score"].quantile(0.97), 4, 1)
    exams.to_csv(directory / Table.EXAMS, index=False)
    lesions.to_csv(directory / Table.LESIONS, index=False)
    return len(lesions)


def run(directory):
    exams = scale_count(10_000, minimum=1000)
    lesions = write_tables(directory, exams)
    for name, options in GOALS.items():
        started = time.perf_counter()
        printed = run_cadnode(directory, "calibrate", ".", "--recall-rate", "5%", "--out", name, *options)
        taken = time.perf_counter() - started
        print(f"cadnode calibrate, {exams:,} exams and {lesions:,} candidates, {name}: {taken:.1f} s")
        print(" ", *re.findall("The scorers.*", printed))  # which tells whether it went as far as refitting them
