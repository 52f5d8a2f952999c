from typing import Annotated

from pydantic import Field
from torch import nn

import fedbench


@fedbench.algorithm("fedrep", version=1, citation="Collins et al., 2021, arXiv:2102.07078")
class FedRep(fedbench.Algorithm):
    """Each client trains its own classifier, and then the shared layers.

    Every FedRep experiment of its authors (lgcollins/FedRep, scripts/) trains the classifier for 10
    epochs.
    """

    head_epochs: Annotated[int, Field(ge=1)] = 10

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_trained("body", "classifier")

    def local_tensors(self, model: nn.Module) -> list[nn.Module]:
        return [fedbench.classifier(model)]

    def train_client(self, visit: fedbench.Visit) -> None:
        head = set(fedbench.classifier(visit.model).parameters())
        body = set(visit.model.parameters()) - head
        visit.fit(self.head_epochs, frozen=body, loss=lambda batch: batch.loss())
        visit.fit(frozen=head)
