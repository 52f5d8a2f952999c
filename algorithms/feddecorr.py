from typing import Annotated

from pydantic import Field

import fedbench


@fedbench.algorithm("feddecorr", version=1, citation="Shi et al., 2023, arXiv:2210.00226")
class FedDecorr(fedbench.Algorithm):
    """Clients add a penalty on the correlation between features.

    The penalty is beta times the mean squared correlation. Unlike in its paper, it is scaled by
    about the batch size, as in its public code.
    """

    beta: Annotated[float, Field(ge=0), fedbench.Range(0.003, 1, log=True)] = 0.1

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_features()
        setting.require_trained("body")

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        loss, features = batch.loss_and_features()
        images, width = features.shape
        if images > 1 and width > 1:
            scaled = (features - features.mean(0)) / (features.var(0) + 1e-8).sqrt()
            # The sum is the same over images × images, which is the smaller matrix.
            all_pairs = (scaled @ scaled.T).square().sum()
            diagonal = scaled.square().sum(0).square().sum()
            between = all_pairs - diagonal
            loss = loss + self.beta * between / (width * (width - 1) * images)
        batch.backward(loss)
