"""What `calibrate` gains at a new site. Each data set plays the site for scorers that were fitted on the others.

python -m tests.benchmarks.site_gain CORPUS [BUNDLE]

It takes only patients that the networks never saw. So the bundle must have been trained without some of the corpus.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from cadnode.calibration.from_tables import MIN_CROSS_VALIDATION_PATIENT_COUNT, calibrate_site
from cadnode.calibration.site import select_site
from cadnode.calibration.summary import format_summary
from cadnode.calibration.targets import Metric, Target
from cadnode.corpus.breasts import get_exam_key, group_by, has_cancer
from cadnode.corpus.dataset import load_corpus
from cadnode.corpus.patient_digests import build_training_patient_predicate
from cadnode.evaluation.validation.cohort import join_outcomes
from cadnode.evaluation.validation.result_tables import read_exams
from cadnode.options import DistortionMethod
from cadnode.reader.model.modules import Networks
from cadnode.reader.reader import Reader
from cadnode.results.tables.columns import FEATURE_PREFIX, Table
from cadnode.settings import ReaderSettings
from cadnode.training.recipe import Recipe
from cadnode.training.scorers.calibration import fit_calibration
from cadnode.training.scorers.priors import build_prior_scorers
from cadnode.training.uncalibrated_predictions import predict_uncalibrated
from tests.support.site import write_csv

SITES = (("cbis",), ("cesm",), ("cmmd",), ("inbreast", "screening"), ("mias",))
TARGET = Target(Metric.SENSITIVITY, 0.87)
MIN_EXAM_COUNT = 20


def read_unseen(reader, corpus):
    is_seen = build_training_patient_predicate(reader.bundle.description)
    site_datasets = {dataset for site in SITES for dataset in site}
    images = [image for image in load_corpus(corpus) if image.dataset in site_datasets and not is_seen(image)]
    with reader.create_thread_pool() as threads:
        return list(filter(None, threads.map(lambda image: predict_uncalibrated(reader, image, []), images)))


def fit_on_other_sites(bundle, external_observations):
    """Returns scorers and thresholds that start from their priors, and the bundle that has them."""
    priors = build_prior_scorers(Networks.from_bundle(bundle), [DistortionMethod.LEARNED])
    calibration = fit_calibration(priors, [], external_observations, Recipe())
    description = bundle.description.model_copy(update=vars(calibration))
    return calibration, replace(bundle, description=description)


def write_site(directory, predictions, model):
    """Writes the columns of the node's tables that `calibrate` reads, and the site's outcomes."""
    exams = []
    lesions = []
    outcomes = []
    features = {name for item in predictions for finding in item.findings for name in finding.features}
    for number, views in enumerate(group_by(predictions, lambda item: get_exam_key(item.image)), 1):
        images = [item.image for item in views]
        exam = {"accession_number": number, "study_instance_uid": number, "patient_id": images[0].patient_id}
        score = max(item.assessment.malignancy for item in views)
        birads = max(item.assessment.birads for item in views)
        exams.append(exam | {"acquisition": images[0].acquisition, "score": score, "birads": birads, "model": model})
        sides = "".join(sorted({image.laterality or "" for image in images if image.is_malignant}))
        outcomes.append({"accession_number": number, "cancer": has_cancer(images), "side": sides})
        for view in views:
            for finding in view.findings:
                lesion = {"side": view.image.laterality, "kind": finding.kind, "suspicion": finding.suspicion}
                lesions.append(exam | lesion | {FEATURE_PREFIX + name: finding.features.get(name) for name in features})
    write_csv(directory / Table.EXAMS, exams)
    write_csv(directory / Table.LESIONS, lesions)
    return write_csv(directory / "outcomes.csv", outcomes)


def evaluate_site(bundle, observations, datasets, directory):
    site_observations = [item for item in observations if item.image.dataset in datasets]
    external_observations = [item for item in observations if item.image.dataset not in datasets]
    if not site_observations or not external_observations:
        return
    fitted_on = ", ".join(sorted({item.image.dataset for item in external_observations}))
    print(
        f"== {' and '.join(datasets)}: {len(site_observations)} images. "
        f"The scorers are from {len(external_observations)} images of {fitted_on}."
    )

    calibration, bundle = fit_on_other_sites(bundle, external_observations)
    outcomes = write_site(directory, calibration.decide(site_observations), bundle.checksum)
    exams = read_exams(directory)
    site = select_site(exams, join_outcomes(exams, outcomes), bundle.checksum, 1)
    if site.count_minority_patients() < MIN_CROSS_VALIDATION_PATIENT_COUNT:
        print(f"{site.cancer.sum()} of {len(exams)} exams have cancer. That is too few to hold patients out.\n")
    else:
        print(
            *format_summary(site, calibrate_site(bundle, site, directory / Table.LESIONS, TARGET, MIN_EXAM_COUNT)),
            "",
            sep="\n",
        )


def main(corpus, bundle=None):
    reader = Reader.load(ReaderSettings(bundle=bundle))
    observations = read_unseen(reader, corpus)
    if not observations:
        sys.exit("The networks were trained on every patient of this corpus. Name another bundle.")
    print(f"Model {reader.identity.version}. Each site asks for a sensitivity of {TARGET.value:.0%}.\n")
    for datasets in SITES:
        with tempfile.TemporaryDirectory() as directory:
            evaluate_site(reader.bundle, observations, datasets, Path(directory))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
