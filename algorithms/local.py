from torch import nn

import fedbench


@fedbench.algorithm("local", version=1)
class Local(fedbench.Algorithm):
    """Each client trains alone: what federation must beat on `client_accuracy`."""

    def local_tensors(self, model: nn.Module) -> list[nn.Module]:
        return [model]
