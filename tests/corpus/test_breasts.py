import pytest

from cadnode.corpus.breasts import (
    get_breast_key,
    get_exam_key,
    group_by,
    has_cancer,
    has_no_lesion,
    is_cancer_free,
    is_negative,
    is_normal,
)
from cadnode.corpus.dataset import CorpusImage, Label


def make_image(name="a", kinds=(), **fields):
    labels = [Label(image_id=name, kind=kind, x0=0, y0=0, x1=9, y1=9) for kind in kinds]
    defaults = {"dataset": "site", "patient_id": "p", "fold": 0, "file": name}
    return CorpusImage(image_id=name, labels=labels, **(defaults | fields))


@pytest.mark.parametrize(
    ("fields", "expected_classes"),
    [
        ({"birads": 1}, "cancer_free negative normal no_lesion"),
        ({"birads": 2}, "cancer_free negative no_lesion"),
        ({"birads": 2, "kinds": ["calcification"]}, "cancer_free negative no_lesion"),
        ({"birads": 2, "kinds": ["mass"]}, "cancer_free negative"),
        ({"birads": 3, "findings_complete": True}, "cancer_free no_lesion"),
        ({"birads": 4}, "cancer"),
        ({"birads": 0}, ""),
        ({"malignant": False}, "cancer_free negative normal no_lesion"),
        ({"malignant": False, "kinds": ["mass"]}, "cancer_free"),
        ({"malignant": False, "kinds": ["calcification"]}, "cancer_free negative no_lesion"),
        ({"malignant": False, "birads": 1, "kinds": ["unspecified"]}, "cancer_free negative"),
        ({"malignant": False, "birads": 2, "kinds": ["mass"]}, "cancer_free negative"),
        ({"malignant": False, "birads": 5}, "cancer_free"),
        ({"malignant": True, "birads": 1, "findings_complete": True}, "cancer"),
        ({"findings_complete": True}, "cancer_free negative normal no_lesion"),
        ({}, ""),
    ],
)
def test_labels_determine_the_classes_of_a_breast(fields, expected_classes):
    images = [make_image(**fields)]
    classes = {
        "cancer": has_cancer(images),
        "cancer_free": is_cancer_free(images),
        "negative": is_negative(images),
        "normal": is_normal(images),
        "no_lesion": has_no_lesion(images[0]),
    }
    assert {name for name, is_member in classes.items() if is_member} == set(expected_classes.split())


def test_malignant_view_makes_breast_a_cancer():
    views = [make_image(malignant=False), make_image(malignant=True)]
    assert has_cancer(views)
    assert not is_cancer_free(views)
    assert not is_negative(views)
    assert not is_normal(views)


def test_images_without_study_id_or_laterality_are_not_grouped():
    images = [
        make_image("lcc", study_id="1", laterality="L"),
        make_image("rcc", study_id="1", laterality="R"),
        make_image("lmlo", study_id="1", laterality="L"),
        make_image("no side", study_id="1"),
        make_image("later", study_id="2", laterality="L"),
        make_image("no study", laterality="L"),
    ]
    assert [len(breast) for breast in group_by(images, get_breast_key)] == [2, 1, 1, 1, 1]
    assert [len(exam) for exam in group_by(images, get_exam_key)] == [4, 1, 1]
