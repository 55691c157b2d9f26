"""The verifier's losses. Each is a mean over the crops of a batch."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import softplus

from cadnode.reader.model.networks import VerifierOutput
from cadnode.training.networks.batches import Batch
from cadnode.training.networks.losses import compute_attribute_loss, compute_kl_divergence, smooth_labels


def compute_label_loss(output: VerifierOutput, batch: Batch) -> Tensor:
    """Returns the sum of the lesion, distortion, attribute and extent losses."""
    convergence = batch["convergence"]
    is_lesion = batch["is_lesion"]
    return (
        cross_entropy(output.logit, smooth_labels(is_lesion.nan_to_num()), (~is_lesion.isnan()).float())
        + cross_entropy(output.distortion, smooth_labels(convergence > 0), convergence.abs())
        + 1.5 * compute_attribute_loss(output.attributes, batch["attributes"], batch["attribute_weights"]).mean()
        + 3 * compute_extent_loss(output.inside, batch["inside"], batch["loss_weight"], batch["sides"])
    )


def compute_teacher_loss(output: VerifierOutput, teacher_output: VerifierOutput, attribute_weights: Tensor) -> Tensor:
    """Returns the distillation loss. It omits the extent, which the teacher predicts at a lower resolution."""
    attributes = compute_kl_divergence(output.attributes, teacher_output.attributes) * attribute_weights
    scores = compute_kl_divergence(output.logit, teacher_output.logit) + compute_kl_divergence(
        output.distortion, teacher_output.distortion
    )
    return (scores + attributes.sum(-1)).mean()


def compute_extent_loss(logits: Tensor, inside: Tensor, loss_weight: Tensor, sides: Tensor) -> Tensor:
    """Returns the sum of the pixel-wise cross-entropy, the Dice loss, and a penalty for not reaching `sides`."""
    probability = logits.sigmoid()
    dice = (
        2 * (loss_weight * probability * inside).sum((1, 2)) / ((loss_weight * (probability + inside)).sum((1, 2)) + 1)
    )
    is_outlined = loss_weight.flatten(1).any(1)
    max_logits = logits[:, None].masked_fill(~sides, -30).amax((2, 3))
    side_loss = softplus(-max_logits) * sides.flatten(2).any(2)
    return 2 * cross_entropy(logits, inside, loss_weight) + (is_outlined * (1 - dice)).mean() + 0.15 * side_loss.mean()
