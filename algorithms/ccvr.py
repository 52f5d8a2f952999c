from functools import partial
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

import fedbench

MAX_MOMENT_BYTES = 2**30  # If all the classes' moments take more, the server asks several times.


def _moment_bytes(head: nn.Linear) -> int:
    return (head.in_features + 1) ** 2 * torch.float64.itemsize


def _class_groups(head: nn.Linear) -> list[range]:
    classes = range(head.out_features)
    size = max(1, MAX_MOMENT_BYTES // _moment_bytes(head))
    return [classes[start : start + size] for start in classes[::size]]


def _moments(classes: range, visit: fedbench.Visit) -> dict[str, Tensor]:
    """For each of these classes that the client has: the count, sum and products of features."""
    features, _, labels = visit.outputs()
    rows = F.pad(features, (0, 1), value=1)
    moments = {}
    for label in labels.unique().tolist():
        if label in classes:
            is_member = labels == label
            moments[str(label)] = rows[is_member].T @ rows[is_member]
    return moments


@fedbench.algorithm(
    "ccvr",
    version=1,
    shares=["class statistics"],
    citation="Luo et al., 2021, arXiv:2106.05001",
)
class CCVR(fedbench.Algorithm):
    """The server retrains the classifier from statistics of each class.

    After the last round, all clients send the moments of each class's features. The server trains
    on samples from Gaussians with these moments.

    Unlike its paper, it has no Tukey transform, uses full-batch SGD, and adds 0.1% of the mean
    variance to each variance.
    """

    samples: Annotated[int, Field(ge=1, le=10**5)] = 100
    steps: Annotated[int, Field(ge=1)] = 300
    head_lr: Annotated[float, Field(gt=0), fedbench.Range(1e-3, 0.3, log=True)] = 0.01

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_single_labels()
        setting.require_trained("classifier")
        head = fedbench.classifier(setting.model).weight
        if not any(head is tensor for tensor in setting.sent.values()):
            raise fedbench.InputError("needs a shared classifier; keep one part")
        if "encode" in setting.hooks:
            raise fedbench.InputError("asks clients for more than they encode; keep one part")
        if "noise_source" in setting.hooks:
            raise fedbench.InputError("asks clients for statistics without noise; keep one part")
        if setting.train["final_model"] != "last":  # Any earlier round's model is FedAvg's.
            raise fedbench.InputError(
                "retrains the classifier only after the last round; set final_model: last (and no "
                "patience) in an override for it"
            )

    def server_memory(self, setting: fedbench.Setting) -> int:
        head = fedbench.classifier(setting.model)
        # Beside the totals, it holds up to three answers in float32: sent, received and the last.
        moments = 5 * len(_class_groups(head)[0]) * _moment_bytes(head) // 2
        # Each virtual example has its features twice, and its logits with their gradients.
        example_values = 2 * head.in_features + 4 * head.out_features
        return moments + head.out_features * self.samples * example_values * torch.float32.itemsize

    def update_server(self, server: fedbench.Server) -> None:
        server.weights.add_(server.update)
        if server.round < server.train["rounds"]:
            return
        features, labels = self._virtual_examples(server)
        head = fedbench.classifier(server.model)
        optimizer = torch.optim.SGD(head.parameters(), self.head_lr, momentum=0.9)
        with torch.enable_grad():
            for _ in range(self.steps):
                optimizer.zero_grad()
                F.cross_entropy(head(features), labels).backward()
                optimizer.step()

    def _virtual_examples(self, server: fedbench.Server) -> tuple[Tensor, Tensor]:
        by_class: dict[int, Tensor] = {}
        for classes in _class_groups(fedbench.classifier(server.model)):
            by_class |= self._virtual_features(server, classes)
        features = torch.cat(list(by_class.values()))
        labels = torch.tensor(list(by_class), device=features.device)
        return features, labels.repeat_interleave(self.samples)

    def _virtual_features(self, server: fedbench.Server, classes: range) -> dict[int, Tensor]:
        totals: dict[int, Tensor] = {}
        for answer in server.ask(range(server.clients), partial(_moments, classes)):
            for name, moments in answer.items():
                label = int(name)
                totals[label] = totals.get(label, 0) + moments.double()
        return {label: self._draw_features(totals[label]).float() for label in sorted(totals)}

    def _draw_features(self, moments: Tensor) -> Tensor:
        count = moments[-1, -1]
        mean = moments[-1, :-1] / count
        covariance = (moments[:-1, :-1] - count * mean.outer(mean)) / (count - 1).clamp(1)
        eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
        # Few images give a singular covariance, whose square root would magnify rounding.
        variances = eigenvalues.clamp(0) + 1e-3 * eigenvalues.mean().abs()
        root: Tensor = (eigenvectors * variances.sqrt()) @ eigenvectors.T
        noise = torch.randn(self.samples, len(mean)).to(root)
        return mean + noise @ root
