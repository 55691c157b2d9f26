import math

import pytest
import torch

from cadnode.training.networks.losses import compute_attribute_loss, compute_kl_divergence, smooth_labels


def test_attribute_loss_is_weighted_cross_entropy_of_known_targets():
    logits = torch.zeros(2, 3, requires_grad=True)
    targets = torch.tensor([[1, 0, math.nan], [math.nan] * 3])
    losses = compute_attribute_loss(logits, targets, weights=torch.tensor([1, 0.5, 9]))
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([1.5 * math.log(2), 0])
    assert logits.grad.tolist() == [[-0.5, 0.25, 0], [0, 0, 0]]


def test_smooth_labels_is_symmetric_and_keeps_nan():
    labels = torch.tensor([0, 0.5, 1, math.nan])
    assert smooth_labels(labels).tolist() == pytest.approx([0.02, 0.5, 0.98, math.nan], nan_ok=True)


def test_kl_divergence_is_zero_at_teacher_logits_and_grows_with_distance():
    teacher_logits = torch.tensor([-3.0, 0.5, 4])
    assert compute_kl_divergence(teacher_logits, teacher_logits).tolist() == pytest.approx([0, 0, 0], abs=1e-6)
    assert (
        compute_kl_divergence(teacher_logits + 2, teacher_logits)
        > compute_kl_divergence(teacher_logits + 1, teacher_logits)
    ).all()
    assert (compute_kl_divergence(teacher_logits - 1, teacher_logits) > 0).all()
