from typing import Annotated

from pydantic import Field
from torch import nn

import fedbench


@fedbench.algorithm("fedbabu", version=1, citation="Oh et al., 2022, arXiv:2106.06042")
class FedBABU(fedbench.Algorithm):
    """The classifier is fixed in training; then each client fine-tunes.

    In its authors' code (jhoon-oh/FedBABU, analysis.ipynb), clients fine-tune the whole model for 5
    epochs.
    """

    epochs: Annotated[int, Field(ge=1)] = 5
    lr_scale: Annotated[float, Field(gt=0), fedbench.Range(0.03, 3, log=True, per_client=True)] = (
        1.0
    )

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_trained("body", "classifier")

    def local_tensors(self, model: nn.Module) -> list[nn.Module]:
        return [fedbench.classifier(model)]  # It never changes, so it need not be sent.

    def train_client(self, visit: fedbench.Visit) -> None:
        visit.fit(frozen=fedbench.classifier(visit.model).parameters())

    def personalise(self, visit: fedbench.Visit) -> None:
        visit.fit(self.epochs, lr=self.lr_scale * visit.train["lr"])
