import math

import pytest
import torch

from cadnode.reader.model.architecture import Attribute
from cadnode.reader.model.networks import VerifierOutput
from cadnode.training.networks.verifier_loss import compute_extent_loss, compute_label_loss, compute_teacher_loss

SIDE = 8
CROP_COUNT = 3


def make_output():
    shapes = ((), (), (len(Attribute),), (SIDE, SIDE))
    return VerifierOutput(*(torch.zeros(CROP_COUNT, *shape, requires_grad=True) for shape in shapes))


def make_square_mask(start, stop):
    mask = torch.zeros(1, SIDE, SIDE)
    mask[:, start:stop, start:stop] = 1
    return mask


def test_label_loss_learns_known_targets_and_skips_unknown_ones():
    output = make_output()
    attributes = torch.full((CROP_COUNT, len(Attribute)), math.nan)
    attributes[:2, Attribute.MALIGNANT] = torch.tensor([1.0, 0])
    batch = {
        "is_lesion": torch.tensor([1, 0, math.nan]),
        "convergence": torch.tensor([0.4, -1, 0]),
        "attributes": attributes,
        "attribute_weights": torch.ones(len(Attribute)),
        "inside": torch.zeros(CROP_COUNT, SIDE, SIDE),
        "loss_weight": torch.zeros(CROP_COUNT, SIDE, SIDE),
        "sides": torch.zeros(CROP_COUNT, 4, SIDE, SIDE, dtype=torch.bool),
    }
    compute_label_loss(output, batch).backward()
    for gradient in (output.logit.grad, output.distortion.grad, output.attributes.grad[:, Attribute.MALIGNANT]):
        assert gradient.sign().tolist() == [-1, 1, 0]
    assert output.distortion.grad[0].item() == pytest.approx(-0.4 * output.distortion.grad[1].item())
    assert not output.attributes.grad[:, 1:].any() and not output.inside.grad.any()


def test_extent_loss_falls_with_overlap():
    expected = make_square_mask(2, 6)
    no_sides = torch.zeros(1, 4, SIDE, SIDE, dtype=torch.bool)
    exact, shifted, disjoint = (
        compute_extent_loss(20 * make_square_mask(*span) - 10, expected, torch.ones_like(expected), no_sides)
        for span in ((2, 6), (3, 7), (6, 8))
    )
    assert exact < 0.05 < shifted < disjoint


def test_extent_loss_penalizes_region_that_misses_side_of_box():
    sides = torch.zeros(1, 4, SIDE, SIDE, dtype=torch.bool)
    sides[0, 0, :, 5] = True
    zeros = torch.zeros(1, SIDE, SIDE)
    touching, short = (compute_extent_loss(20 * make_square_mask(2, stop) - 10, zeros, zeros, sides) for stop in (6, 5))
    assert touching < 1e-3 and short > 0.3


def test_teacher_loss_matches_logits_but_not_extent():
    student = make_output()
    teacher = make_output()._replace(logit=torch.tensor([2.0, -2, 0]), inside=torch.ones(CROP_COUNT, SIDE, SIDE))
    compute_teacher_loss(student, teacher, torch.ones(len(Attribute))).backward()
    assert student.logit.grad.sign().tolist() == [-1, 1, 0]
    assert student.inside.grad is None
