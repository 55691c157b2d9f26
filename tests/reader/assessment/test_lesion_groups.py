"""One lesion in any number of a breast's images."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit

from cadnode.findings.lesions import LesionKind
from cadnode.findings.readings import StudyReading
from cadnode.intake.views import CODE_BY_VIEW
from cadnode.reader.assessment.multi_view import NO_NIPPLE_FEATURE, compute_benign_finding_features
from cadnode.reader.model.linear_scorers import LinearModel
from cadnode.results.marks import build_marks
from cadnode.results.report_text import format_study_status
from dicom_sr_templates import encode_code
from tests.reader.assessment.test_multi_view import SCORERS, combine, make_view
from tests.support.findings import MODEL, make_finding, make_location
from tests.support.images import make_mammogram, set_pixels

# As in the shipped bundle, a finding that the other projection does not support is less suspicious.
SUSPICION = LinearModel(weights={"malignant": 1, "support": 1, "has_other_view": -0.8})
TWO_VIEW_SCORERS = SCORERS.model_copy(
    update={"suspicion": {kind: dict.fromkeys(table, SUSPICION) for kind, table in SCORERS.suspicion.items()}}
)


def make_grouped_finding(suspicion, depth=50, aside=0, x=5, score=0.9, **fields):
    features = dict.fromkeys(("own_suspicion", "malignant"), logit(suspicion))
    return make_finding(
        score, x, location=None if depth is None else make_location(depth, aside), features=features, **fields
    )


def decide(*images, scorers=SCORERS):
    images = [replace(image, sop_instance_uid=f"1.{index}") for index, image in enumerate(images)]
    return StudyReading("1.2", tuple(combine(images, scorers, MODEL)), MODEL)


def count_lesions(reading, is_shown_only=False):
    return len({mark.lesion_uid for mark in build_marks(reading) if mark.finding.shown or not is_shown_only})


def make_random_image(generator):
    is_tile = generator.random() < 0.2
    findings = [  # few distinct values, so that ties are frequent
        make_grouped_finding(
            generator.choice([0.06, 0.3, 0.6, 0.95]),
            None if is_tile else generator.choice([40, 45, 55, 90]),
            generator.choice([-20, 0, 8, 20]),
            generator.choice([5, 7, 13, 30, 60]),
            generator.choice([0.3, 0.9]),
            kind=(kind := generator.choice(list(LesionKind))),
            outranks_mass=kind is LesionKind.DISTORTION and generator.random() < 0.5,
        )
        for _ in range(generator.randint(0, 4))
    ]
    name = generator.choice(["CC", "CC", "MLO", "MLO", "XCCL", "XCCM", "ML", "LM", None])
    return replace(make_view("CC", *findings, side=generator.choice("LLLR")), view=name)


def test_groups_are_invariant_to_image_order_and_duplicates():
    group_sizes = set()
    for seed in range(120):
        generator = random.Random(seed)
        images = [make_random_image(generator) for _ in range(generator.randint(2, 6))]
        reading = decide(*images, scorers=TWO_VIEW_SCORERS)
        expected = [image.assessment for image in reading.images]
        memberships = Counter(
            (result.pair, image.sop_instance_uid) for image in reading.images for result in image.findings
        )
        assert all(count == 1 for (number, _), count in memberships.items() if number), seed
        group_sizes |= {*Counter(number for number, _ in memberships if number).values()}

        order = generator.sample(range(len(images)), len(images))
        shuffled = decide(*(images[index] for index in order), scorers=TWO_VIEW_SCORERS)
        assert [image.assessment for image in shuffled.images] == [expected[index] for index in order], seed

        duplicated = decide(*images, generator.choice(images), scorers=TWO_VIEW_SCORERS)
        assert list(map(get_scores, duplicated.images[:-1])) == list(map(get_scores, reading.images)), seed
        for is_shown_only in (False, True):
            assert count_lesions(duplicated, is_shown_only) == count_lesions(reading, is_shown_only), seed
    assert {2, 3, 4} <= group_sizes


def get_scores(image):
    scores = [(result.score, result.suspicion, result.birads) for result in image.findings]
    return image.assessment.birads, image.assessment.malignancy, scores


@pytest.mark.parametrize("names", ["CC CC", "MLO MLO CC", "CC XCCL", "XCCM MLO", "MLO ML", "CC CC XCCL MLO MLO ML LM"])
def test_one_lesion_in_any_views_is_one_group(names):
    images = [
        make_view(name, make_grouped_finding(0.9, 50 + i, 20 - i, x=40 * i)) for i, name in enumerate(names.split())
    ]
    assert [image.shown[0].pair for image in decide(*images).images] == [1] * len(images)


@pytest.mark.parametrize(
    ("name", "first", "second", "lesion_count"),
    [
        ("CC", {"aside": 25}, {"aside": -25, "x": 55}, 2),
        ("CC", {"depth": 30}, {"depth": 60, "x": 35}, 2),
        ("CC", {}, {"kind": LesionKind.CALCIFICATION_CLUSTER}, 2),
        ("XCCL", {"aside": -25}, {"aside": 25}, 2),
        ("CC", {"depth": 30}, {"depth": 60, "x": 6}, 1),
        ("CC", {"depth": None}, {"depth": None, "x": 55}, 2),
        ("CC", {"depth": None}, {"depth": None, "x": 6}, 1),
    ],
    ids=["halves", "depths", "kinds", "halves in XCCL", "nipple misplaced", "two tiles", "repeated tile"],
)
def test_lesion_count_in_similar_views(name, first, second, lesion_count):
    reading = decide(
        make_view("CC", make_grouped_finding(0.9, **first)), make_view(name, make_grouped_finding(0.9, **second))
    )
    assert count_lesions(reading) == lesion_count


@pytest.mark.parametrize(("x", "lesion_count"), [(15, 1), (55, 2)])
def test_stored_position_separates_lesions_without_patient_orientation(x, lesion_count):
    location = replace(make_location(50, 25), aside_mm=None)
    images = [make_view("CC", replace(make_grouped_finding(0.9, x=column), location=location)) for column in (5, x)]
    assert count_lesions(decide(*images)) == lesion_count


def test_cancer_does_not_raise_an_unrelated_candidate_at_its_depth():
    cc = make_view("CC", make_grouped_finding(0.999))
    mlo = make_view("MLO", make_grouped_finding(0.999), make_grouped_finding(0.06, 52, x=60, score=0.3))
    reading = decide(cc, cc, mlo, scorers=TWO_VIEW_SCORERS)
    _, candidate = reading.images[2].findings
    assert candidate.suspicion < 0.07
    assert (candidate.operating_point, candidate.pair, count_lesions(reading)) == (None, None, 1)


def test_weak_mass_does_not_take_the_suspicion_of_a_distortion_around_it():
    mlo = make_view(
        "MLO", make_grouped_finding(0.06), make_grouped_finding(0.95, kind=LesionKind.DISTORTION, outranks_mass=True)
    )
    distortion, mass = decide(make_view("CC", make_grouped_finding(0.6)), mlo).images[1].findings
    assert (distortion.birads, distortion.pair, mass.operating_point) == (5, 1, None)
    assert mass.suspicion == pytest.approx(0.06, abs=1e-3)


def test_absence_from_a_supplementary_view_or_a_tile_does_not_lower_suspicion():
    mlo, cc = make_view("MLO", make_grouped_finding(0.6)), make_view("CC")
    tile = replace(cc, assessment=replace(cc.assessment, features={NO_NIPPLE_FEATURE: 1}))
    scores = [decide(mlo, second_view, scorers=TWO_VIEW_SCORERS).score for second_view in (make_view("XCCL"), tile, cc)]
    assert scores == pytest.approx([0.6, 0.6, 0.4], abs=0.01)


def test_duplicate_does_not_change_benign_finding_features():
    cc, mlo = (replace(make_view("CC").assessment, features={"calcification_count": count}) for count in (4, 0))
    assert compute_benign_finding_features([cc, cc, mlo]) == compute_benign_finding_features([cc, mlo])


def test_reader_counts_the_phantom_mass_once_in_repeated_and_supplementary_views(read):
    def shift_image(dataset, row_count):
        return set_pixels(dataset, np.roll(dataset.pixel_array, row_count, axis=0))

    xccl = make_mammogram(mass=True, ViewCodeSequence=[encode_code(CODE_BY_VIEW["XCCL"])])
    tile = make_mammogram(mass=True, PartialView="YES")
    repeat = shift_image(make_mammogram(mass=True), 60)
    reading = read(
        make_mammogram(mass=True),
        repeat,
        shift_image(tile, 4),
        shift_image(xccl, -40),
        make_mammogram("L", "MLO", True),
    ).reading
    assert "1 finding (5 marks)" in format_study_status(reading)
    assert [NO_NIPPLE_FEATURE in image.assessment.features for image in reading.read].count(True) == 1
