from torch import nn

import fedbench


@fedbench.algorithm("lg-fedavg", version=1, citation="Liang et al., 2020, arXiv:2001.01523")
class LocalGlobal(fedbench.Algorithm):
    """Each client keeps its own layers; only the classifier is averaged.

    Unlike its paper, it has no first phase of FedAvg, and no ensemble for new clients.
    """

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_trained("body", "classifier")

    def local_tensors(self, model: nn.Module) -> list[str]:
        head = set(fedbench.classifier(model).parameters())
        tensors = model.state_dict(keep_vars=True)
        return [name for name, tensor in tensors.items() if tensor not in head]
