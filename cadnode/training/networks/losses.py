"""The loss terms that several networks share."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from cadnode.training.data.targets import LABEL_SMOOTHING


def smooth_labels(labels: Tensor) -> Tensor:
    """Moves `labels` LABEL_SMOOTHING away from 0 and 1."""
    return LABEL_SMOOTHING + (1 - 2 * LABEL_SMOOTHING) * labels


def compute_attribute_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Returns the loss of each row of logits, over the attributes that are known."""
    is_known = ~targets.isnan()
    return cross_entropy(logits, targets.nan_to_num(), weights * is_known, reduction="none").sum(-1)


def compute_kl_divergence(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Returns the Kullback-Leibler divergence of each logit from the teacher's (Hinton et al. 2015)."""
    probability = teacher_logits.sigmoid()
    return cross_entropy(logits, probability, reduction="none") - cross_entropy(
        teacher_logits, probability, reduction="none"
    )
