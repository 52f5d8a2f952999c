from typing import Annotated

from pydantic import Field
from torch import Tensor

import fedbench


@fedbench.algorithm(
    "ifca", version=1, shares=["cluster choices"], citation="Ghosh et al., 2020, arXiv:2006.04088"
)
class IFCA(fedbench.Algorithm):
    """The server keeps several models; each client trains its best one.

    This is the paper's model averaging. A model that no client chose stays as it is.

    Its authors' code (jichan3751/ifca) scores a client with the model that its test labels choose.
    Here its training examples choose. They weight clients alike, which is `weighting: uniform`.
    Here no layers are shared between the models, and a client that changes its model keeps its
    momentum, unless `optimizer_state` is `reset`.
    """

    clusters: Annotated[int, Field(ge=2, le=256), fedbench.Range(2, 5)] = 2

    def check_setting(self, setting: fedbench.Setting) -> None:
        if not setting.sent:
            raise fedbench.InputError("has clients that send nothing to cluster; keep one part")

    def server_models(self) -> int:
        return self.clusters

    def assign_models(self, server: fedbench.Server, client: int) -> range:
        return range(self.clusters)

    def rate_model(self, visit: fedbench.Visit) -> Tensor:
        return visit.mean_loss()

    def update_server(self, server: fedbench.Server) -> None:
        for weights, update in zip(server.models, server.updates, strict=True):
            weights.add_(update)
        # If this stays 1, all clients chose one model, and IFCA is FedAvg at a higher cost.
        server.log("clusters_trained", sum(bool(update.any()) for update in server.updates))
