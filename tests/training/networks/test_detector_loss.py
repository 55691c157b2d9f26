import math

import pytest
import torch

from cadnode.reader.model.architecture import Attribute
from cadnode.reader.model.networks import DetectorOutput
from cadnode.training.networks.detector_loss import (
    DISTORTION_LAYER,
    LESION_LAYER,
    compute_cancer_loss,
    compute_label_loss,
    compute_teacher_loss,
    pool_logits,
)

# Cell 0 is a lesion whose convergence is unknown, cell 1 is ignored, and cell 2 is normal tissue.
GRID = (1, 1, 3)


def make_output(logit=0.0):
    def make_map(*channels, value=0.0):
        return torch.full((1, *channels, *GRID[1:]), value, requires_grad=True)

    return DetectorOutput(
        make_map(value=logit), make_map(), make_map(len(Attribute)), make_map(2), make_map(), cancer=None
    )


def make_batch():
    positive, negative = torch.zeros(2, 1, 2, *GRID[1:])
    positive[0, LESION_LAYER, 0, 0] = 1
    negative[0, [LESION_LAYER, DISTORTION_LAYER], 0, 2] = 1
    attributes = torch.full((*GRID, len(Attribute)), math.nan)
    attributes[..., Attribute.MALIGNANT] = 1
    return {
        "positive": positive,
        "negative": negative,
        "offset": torch.tensor([0.4, -0.4]).expand(*GRID, 2),
        "log_size": torch.ones(GRID),
        "size_weight": positive[:, LESION_LAYER],
        "attributes": attributes,
        "attribute_weights": torch.ones(len(Attribute)),
    }


def get_update_signs(tensor):
    """Returns the direction in which gradient descent moves each cell."""
    return (-tensor.grad.sign()).squeeze().tolist()


def test_label_loss_raises_lesion_cells_lowers_normal_cells_and_skips_ignored_cells():
    output = make_output()
    compute_label_loss(output, make_batch()).backward()
    assert get_update_signs(output.logit) == [1, 0, -1]
    assert get_update_signs(output.distortion) == [0, 0, -1]


def test_label_loss_regresses_offset_size_and_known_attributes_only_on_lesion():
    output = make_output()
    compute_label_loss(output, make_batch()).backward()
    assert get_update_signs(output.offset) == [[1, 0, 0], [-1, 0, 0]]
    assert get_update_signs(output.log_size) == [1, 0, 0]
    assert get_update_signs(output.attributes) == [[1, 0, 0]] + [[0, 0, 0]] * (len(Attribute) - 1)


def test_focal_loss_suppresses_easy_negatives():
    easy, hard = make_output(logit=-4.0), make_output(logit=4.0)
    for output in (easy, hard):
        compute_label_loss(output, make_batch()).backward()
    assert 0 < easy.logit.grad[0, 0, 2] < 1e-4 * hard.logit.grad[0, 0, 2]  # cross-entropy would give 2e-2


def test_teacher_loss_moves_student_towards_teacher():
    weights = torch.ones(len(Attribute))
    assert compute_teacher_loss(make_output(), make_output(), weights).item() == pytest.approx(0, abs=1e-6)
    student = make_output()
    teacher = make_output()._replace(logit=torch.tensor([[[2.0, 0, -2]]]))
    compute_teacher_loss(student, teacher, weights).backward()
    assert get_update_signs(student.logit) == [1, 0, -1]


def compute_peak_loss(*peaks):
    """The loss of a map with peaks in row 0, whose first two cells may be the cancer and whose last five are not."""
    bag, free = torch.zeros(2, 1, 8, 8)
    bag[0, 0, :2] = free[0, 0, 3:] = 1
    batch = {"cancer_bag": bag, "cancer_free": free, "cancer_core": 0 * bag}
    batch |= {"cancer_bag_weight": torch.ones(1), "cancer_free_weight": torch.ones(1)}
    logits = torch.full((1, 8, 8), -8.0)
    logits[0, 0, list(peaks)] = 4
    return compute_cancer_loss(logits, batch).item()


def test_cancer_loss_accepts_any_one_peak_in_bag():
    assert compute_peak_loss(0) == compute_peak_loss(1) < 0.15
    assert compute_peak_loss() > 7


def test_cancer_loss_penalizes_peak_only_in_cancer_free_cells():
    assert compute_peak_loss(0, 2) == compute_peak_loss(0)
    assert compute_peak_loss(0, 5) > 4


def test_pool_logits_has_finite_gradient_for_empty_mask():
    logits = torch.zeros(1, 4, 4, requires_grad=True)
    pool_logits(logits, torch.zeros(1, 4, 4)).sum().backward()
    assert not logits.grad.any()
