"""The detector's losses. Each is a sum over the crops of a batch."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import smooth_l1_loss, softplus

from cadnode.reader.model.architecture import CANCER_POOLING_SHARPNESS
from cadnode.reader.model.networks import DetectorOutput
from cadnode.training.data.targets import LABEL_SMOOTHING
from cadnode.training.networks.batches import Batch
from cadnode.training.networks.losses import compute_attribute_loss, compute_kl_divergence

LESION_LAYER = 0
DISTORTION_LAYER = 1
_CANCER_WEIGHT = 1.5
_MASKED_LOGIT = -30
_TEACHER_MAP_WEIGHT = 0.3  # of a cell, against 1 for a whole labelled lesion
_TEACHER_ATTRIBUTE_WEIGHT = 1.5


def compute_label_loss(output: DetectorOutput, batch: Batch) -> Tensor:
    """Returns a focal loss on the lesion and distortion maps, each lesion's regression errors, and the cancer loss."""
    logits = torch.stack([output.logit, output.distortion], 1)
    positive_loss = batch["positive"] * (1 - logits.sigmoid()) * softplus(-logits)
    negative_loss = batch["negative"] * _compute_focal_negative_loss(logits)
    offset_error = smooth_l1_loss(output.offset.movedim(1, -1), batch["offset"], reduction="none", beta=0.3).mean(-1)
    size_error = smooth_l1_loss(output.log_size, batch["log_size"], reduction="none", beta=0.1)
    attribute_error = compute_attribute_loss(
        output.attributes.movedim(1, -1), batch["attributes"], batch["attribute_weights"]
    )
    regression_loss = batch["positive"][:, LESION_LAYER] * (0.15 * offset_error + 0.5 * attribute_error)
    total = (
        positive_loss.sum()
        + 0.2 * negative_loss.sum()
        + regression_loss.sum()
        + (batch["size_weight"] * size_error).sum()
    )
    if output.cancer is None:
        return total
    return total + _CANCER_WEIGHT * compute_cancer_loss(output.cancer, batch)


def compute_cancer_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Returns a multiple-instance loss: the smooth maximum is positive over cancer_bag and negative over cancer_free.

    Small terms for single cells keep the map's peak on the cancer's centre, and the rest of the map low.
    """
    positive_logit = pool_logits(logits, batch["cancer_bag"])
    positive = cross_entropy(positive_logit, torch.full_like(positive_logit, 1 - LABEL_SMOOTHING), reduction="none")
    negative = softplus(pool_logits(logits, batch["cancer_free"]))
    negative = negative + 0.02 * (batch["cancer_free"] * _compute_focal_negative_loss(logits)).sum((1, 2))
    core = batch["cancer_core"] * softplus(-logits)
    return (batch["cancer_bag_weight"] * positive + batch["cancer_free_weight"] * negative).sum() + 0.2 * core.sum()


def pool_logits(logits: Tensor, mask: Tensor) -> Tensor:
    """Returns the smooth maximum of each map over the cells where mask is not 0."""
    masked = logits.masked_fill(mask == 0, _MASKED_LOGIT)
    return (CANCER_POOLING_SHARPNESS * masked).logsumexp((1, 2)) / CANCER_POOLING_SHARPNESS


def compute_teacher_loss(output: DetectorOutput, teacher_output: DetectorOutput, attribute_weights: Tensor) -> Tensor:
    """Compares the maps everywhere, and the attributes where the teacher's lesion map is highest."""
    maps = compute_kl_divergence(output.logit, teacher_output.logit) + compute_kl_divergence(
        output.distortion, teacher_output.distortion
    )
    if output.cancer is not None and teacher_output.cancer is not None:
        maps = maps + compute_kl_divergence(output.cancer, teacher_output.cancer)
    attributes = compute_kl_divergence(output.attributes, teacher_output.attributes).movedim(1, -1) * attribute_weights
    attention = teacher_output.logit.sigmoid() ** 2
    attention = attention / attention.sum((1, 2), keepdim=True).clamp(min=1)
    return _TEACHER_MAP_WEIGHT * maps.sum() + _TEACHER_ATTRIBUTE_WEIGHT * (attention * attributes.sum(-1)).sum()


def _compute_focal_negative_loss(logits: Tensor) -> Tensor:
    return logits.sigmoid() ** 2 * softplus(logits)
