from pathlib import Path

import numpy as np
import pytest

from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.reader.preprocessing.geometry import Affine
from cadnode.training.data.annotations import AnnotatedImage, map_lesions

NAN = float("nan")


def make_label(kind, side, **fields):
    return Label(image_id="a", kind=kind, x0=0, y0=0, x1=side, y1=side, **fields)


def annotate(*labels, **fields):
    image = CorpusImage(image_id="a", dataset="site", patient_id="a", fold=0, file=Path(), labels=labels)
    image = image.model_copy(update={"findings_complete": True, **fields})
    return AnnotatedImage(image, map_lesions(image, Affine.from_scale(2, 2)))


@pytest.mark.parametrize(
    ("labels", "image_fields", "expected"),
    [
        ([make_label("mass", 10), make_label("unspecified", 40)], {"malignant": True}, [NAN, 1]),
        ([make_label("mass", 10), make_label("calcification_cluster", 40)], {"malignant": True}, [1, NAN]),
        ([make_label("mass", 10, malignant="1"), make_label("mass", 40)], {"malignant": True}, [1, NAN]),
        ([make_label("mass", 10), make_label("mass", 40, malignant="0")], {"malignant": True}, [1, 0]),
        ([make_label("mass", 10), make_label("unspecified", 40)], {"malignant": False}, [0, 0]),
        ([make_label("mass", 10)], {"birads": 4}, [0.8]),
        ([make_label("mass", 10)], {"birads": 3}, [0]),
        ([make_label("mass", 10)], {}, [NAN]),
        ([make_label("calcification", 10)], {"malignant": True}, []),
    ],
)
def test_map_lesions_derives_malignancy(labels, image_fields, expected):
    lesions = annotate(*labels, **image_fields).lesions
    assert [lesion.malignancy for lesion in lesions] == pytest.approx(expected, nan_ok=True)


def test_cancer_image_without_label_gives_no_negatives():
    point = np.array([90, 90])
    assert not annotate(malignant=True).is_normal_at(point)
    assert not annotate(malignant=False, findings_complete=False).is_normal_at(point)
    assert annotate(malignant=False).is_normal_at(point)


def test_lesion_is_in_millimetres_and_not_normal():
    case = annotate(make_label("mass", 40), malignant=False)
    assert (case.lesions[0].centre.tolist(), case.lesions[0].diameter_mm) == ([10, 10], 20)
    assert not case.is_normal_at(np.array([10, 22])) and case.is_normal_at(np.array([10, 26]))
