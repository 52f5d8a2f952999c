"""Cross-entropy, which for multi-label data is the mean over the classes of the binary one."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fedbench.data.dataset import Indices


def training_loss(
    logits: Tensor, labels: Tensor, targets: Tensor, smoothing: float, weights: Tensor | None
) -> Tensor:
    """`targets` are the labels, or probabilities if images were mixed."""
    if labels.ndim == 2:
        yes = targets.float() * (1 - smoothing) + smoothing / 2
        if weights is None:
            return F.binary_cross_entropy_with_logits(logits, yes)
        of_no, of_yes = weights[0] * (1 - yes), weights[1] * yes
        return -(of_yes * F.logsigmoid(logits) + of_no * F.logsigmoid(-logits)).mean()
    if weights is None:
        return F.cross_entropy(logits, targets, label_smoothing=smoothing)
    # Torch's own mean divides by the batch's weights, which cancels them in a one-class batch.
    total = F.cross_entropy(logits, targets, weights, reduction="sum", label_smoothing=smoothing)
    return total / len(logits)


def summed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    if labels.ndim == 2:
        return F.binary_cross_entropy_with_logits(logits, labels.float(), reduction="sum")
    return F.cross_entropy(logits, labels, reduction="sum")


def balancing_weights(labels: Indices, num_classes: int) -> Tensor:
    """Every class then weighs the same, and an image weighs 1 on average.

    For multi-label data there are two rows: the weights of a class's absence, and of its presence.
    """
    if labels.ndim == 2:
        return torch.stack([balancing_weights(column, 2) for column in labels.T], 1)
    counts = np.bincount(labels, minlength=num_classes)
    weights = len(labels) / (np.count_nonzero(counts) * counts.clip(1))
    return torch.from_numpy(np.where(counts, weights, 0)).float()
