from torch import nn

import fedbench


@fedbench.algorithm("fedper", version=1, citation="Arivazhagan et al., 2019, arXiv:1912.00818")
class FedPer(fedbench.Algorithm):
    """Each client keeps its own classifier; the rest is averaged.

    Its paper also tries keeping more layers.
    """

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_trained("body", "classifier")

    def local_tensors(self, model: nn.Module) -> list[nn.Module]:
        return [fedbench.classifier(model)]
