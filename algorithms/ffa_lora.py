from torch import nn

import fedbench


@fedbench.algorithm("ffa-lora", version=1, citation="Sun et al., 2024, arXiv:2403.12313")
class FFALoRA(fedbench.Algorithm):
    """LoRA's random A stays frozen; clients train and send only B.

    The mean of the clients' B then gives exactly the mean of their products B A.

    We found no code by its authors, and followed its abstract and FedSA-LoRA's version of it. A
    follows from the seed, so it is never counted as sent. It adds no noise; `ffa-lora+dp-fedavg`
    does.
    """

    def frozen_tensors(self, model: nn.Module) -> list[str]:
        return fedbench.lora_names(model, "a")
