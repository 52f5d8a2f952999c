from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

import fedbench


@fedbench.algorithm("fedlc", version=1, citation="Zhang et al., 2022, arXiv:2209.00189")
class FedLC(fedbench.Algorithm):
    """Clients adjust their loss for how few examples each class has.

    The loss subtracts tau / n^(1/4) from each logit, where n is the client's count of that class.

    Unlike its paper, the softmax keeps the true class in its sum, as in FL-bench. n is at least
    `min_count`, since a missing class would have an infinite margin. That is our choice: we found
    no code by its authors.
    """

    tau: Annotated[float, Field(ge=0), fedbench.Range(0.03, 10, log=True)] = 1.0
    # A count near 0 would take a missing class out of the softmax, and its logit out of training.
    min_count: Annotated[float, Field(gt=0)] = 1.0

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        return {"label_smoothing": 0}  # Or the loss would pull up the logits of missing classes.

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_single_labels()

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        margins = self.tau * visit.class_counts.clamp(self.min_count) ** -0.25
        batch.backward(batch.loss(batch.logits() - margins))
