from typing import Annotated

import torch
from pydantic import Field
from torch.nn import functional as F

import fedbench


@fedbench.algorithm("fedntd", version=1, citation="Lee et al., 2022, arXiv:2106.03097")
class FedNTD(fedbench.Algorithm):
    """Clients preserve the global model's view of the wrong classes.

    The loss adds beta times the KL divergence from the global model's predictions, over the wrong
    classes. Unlike in its paper, that model's BatchNorm uses batch statistics.
    """

    beta: Annotated[float, Field(ge=0), fedbench.Range(0.1, 10, log=True)] = 1.0
    temperature: Annotated[float, Field(gt=0)] = 1.0

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_single_labels()

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        teacher_logits = batch.logits(visit.received)
        logits = batch.logits()
        # Each row counts through the classes, and skips the image's true one.
        columns = torch.arange(logits.shape[1] - 1, device=logits.device)
        wrong_classes = columns + (columns >= batch.labels[:, None])
        student = (logits.gather(1, wrong_classes) / self.temperature).log_softmax(1)
        teacher = (teacher_logits.gather(1, wrong_classes) / self.temperature).log_softmax(1)
        divergence = F.kl_div(student, teacher, reduction="batchmean", log_target=True)
        batch.backward(batch.loss(logits) + self.beta * self.temperature**2 * divergence)
