"""Scores on the whole test split."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch.nn import functional as F

from fedbench.engine.feed import Feed
from fedbench.engine.precision import forward
from fedbench.engine.resident import ResidentModel, Weights


@dataclass(frozen=True)
class Scores:
    accuracy: float
    loss: float
    accuracy_min: float
    accuracy_max: float


@torch.no_grad()
def evaluate(
    model: ResidentModel, feed: Feed, precision: str, models: Iterable[tuple[Weights, int]]
) -> Scores:
    """The mean over clients, given each distinct model and the number of clients that have it."""
    model.module.eval()
    hits_by_model, hits, loss, clients = [], 0, 0.0, 0
    for weights, holders in models:
        model.load(weights)
        correct = torch.zeros((), dtype=torch.int64, device=model.device)
        summed_loss = torch.zeros((), dtype=torch.float64, device=model.device)
        for images, labels in feed.test_batches():
            logits = forward(model.module, images, precision)
            correct += (logits.argmax(1) == labels).sum()
            summed_loss += F.cross_entropy(logits, labels, reduction="sum")
        hits_by_model.append(int(correct))
        hits += int(correct) * holders
        loss += float(summed_loss) * holders
        clients += holders
    # One division of whole numbers, so that 9 of 10 reaches a target of 0.9.
    return Scores(
        accuracy=hits / (clients * feed.test_size),
        loss=loss / (clients * feed.test_size),
        accuracy_min=min(hits_by_model) / feed.test_size,
        accuracy_max=max(hits_by_model) / feed.test_size,
    )
