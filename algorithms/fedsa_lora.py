from torch import nn

import fedbench


@fedbench.algorithm("fedsa-lora", version=1, citation="Guo et al., 2025, arXiv:2410.01463")
class FedSALoRA(fedbench.Algorithm):
    """Clients share LoRA's A, and each keeps its own B and classifier.

    Unlike its authors' code (Pengxin-Guo/FedSA-LoRA), it has no dropout in the adapters.
    """

    # The authors' code keeps the classifier on the clients too.
    local_head: bool = True

    def local_tensors(self, model: nn.Module) -> list[str | nn.Module]:
        local: list[str | nn.Module] = [*fedbench.lora_names(model, "b")]
        if self.local_head:
            local.append(fedbench.classifier(model))
        return local
