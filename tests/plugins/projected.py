import torch

import fedbench


@fedbench.architecture("projected")
class Projected(torch.nn.Linear):
    def __init__(self, num_classes):
        super().__init__(5, num_classes)
        self.register_buffer("projection", torch.randn(3, 5), persistent=False)

    def forward(self, images):
        return super().forward(images.mean((2, 3)) @ self.projection)
