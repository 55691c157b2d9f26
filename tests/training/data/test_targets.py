from pathlib import Path

import numpy as np
import pytest

from cadnode.corpus.dataset import CorpusImage, Label
from cadnode.reader.model.architecture import Attribute
from cadnode.reader.preprocessing.geometry import Affine
from cadnode.training.data.annotations import map_lesions
from cadnode.training.data.targets import (
    build_lesion_attributes,
    build_normal_attributes,
    build_synthetic_distortion_attributes,
    get_convergence_weight,
)


def make_label(kind, **fields):
    return Label(image_id="a", kind=kind, x0=0, y0=0, x1=10, y1=10, **fields)


def get_known_targets(attributes):
    return {attribute.name: attributes[attribute] for attribute in Attribute if not np.isnan(attributes[attribute])}


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (make_label("asymmetry"), {}),
        (make_label("mass", malignant="1"), {"MALIGNANT": 0.98, "DISTORTED": 0, "WITHOUT_MASS": 0}),
        (make_label("distortion", malignant="0"), {"MALIGNANT": 0.02, "DISTORTED": 1, "WITHOUT_MASS": 1}),
        (make_label("mass+distortion"), {"DISTORTED": 1, "WITHOUT_MASS": 0}),
        (make_label("asymmetry", birads="4"), {"MALIGNANT": 0.8, "BIRADS_4_OR_MORE": 1, "BIRADS_5": 0}),
        (make_label("asymmetry", shape="Lobulated"), {"ROUND": 0, "OVAL": 0, "LOBULAR": 1, "IRREGULAR": 0}),
        (make_label("asymmetry", shape="lymph node"), {}),
        (
            make_label("asymmetry", margins="ILL_DEFINED-SPICULATED"),
            {"CIRCUMSCRIBED": 0, "MICROLOBULATED": 0, "OBSCURED": 0, "INDISTINCT": 1, "SPICULATED": 1},
        ),
    ],
)
def test_lesion_attributes_are_known_only_where_labelled(label, expected):
    image = CorpusImage(image_id="a", dataset="site", patient_id="a", fold=0, file=Path(), labels=[label])
    [lesion] = map_lesions(image, Affine.from_scale(1, 1))
    assert get_known_targets(build_lesion_attributes(image, lesion)) == pytest.approx(expected)


def test_normal_tissue_is_benign_and_synthetic_distortion_has_no_malignancy():
    assert get_known_targets(build_normal_attributes()) == {"MALIGNANT": 0.02}
    assert get_known_targets(build_synthetic_distortion_attributes()) == {"DISTORTED": 1, "WITHOUT_MASS": 1}


@pytest.mark.parametrize(
    ("kind", "margins", "expected"),
    [
        ("mass+distortion", "circumscribed", 1),
        ("mass", "spiculated", 0.4),
        ("mass", "circumscribed", -1),
        ("mass", "obscured, ill-defined", 0),
        ("mass", "", 0),
    ],
)
def test_convergence_weight_follows_kind_and_margins(kind, margins, expected):
    assert get_convergence_weight(make_label(kind, margins=margins), spiculated_weight=0.4) == expected
