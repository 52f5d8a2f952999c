from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

import fedbench

MAX_GRADIENT_NORM = 5.0


@fedbench.algorithm(
    "feddf", version=1, shares=["images"], citation="Lin et al., 2020, arXiv:2006.07242"
)
class FedDF(fedbench.Algorithm):
    """The server distils the clients' models into their mean.

    It uses its own unlabelled examples, and the mean of the clients' logits as the teacher.

    The server starts from FedAvg's mean. It uses Adam, a cosine schedule and a clipped gradient for
    a fixed number of steps. Its authors' code (epfml/federated-learning-public-code) takes up to
    10,000, and stops on labelled validation data. Here the examples come from the study's own data,
    and not from another dataset, and all clients have one architecture.
    """

    steps: Annotated[int, Field(ge=1), fedbench.Range(10, 1000, log=True)] = 100
    distil_lr: Annotated[float, Field(gt=0), fedbench.Range(1e-5, 1e-2, log=True)] = 1e-3
    distil_batch: Annotated[int, Field(ge=2)] = 128

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        return {"server_unlabelled": train["server_unlabelled"] or 0.1}

    def check_setting(self, setting: fedbench.Setting) -> str:
        setting.require_single_labels()
        if "asynchrony" in setting.hooks:
            raise fedbench.InputError("needs teachers that start from one model; keep one part")
        sent = {id(tensor) for tensor in setting.sent.values()}
        for name, parameter in setting.model.named_parameters():
            if parameter.requires_grad and id(parameter) not in sent:
                raise fedbench.InputError(
                    f"needs the clients' whole models, but they keep {name}; keep one part"
                )
        return (
            f"FedDF's clients give {100 * setting.train['server_unlabelled']:g}% of their examples "
            "to the server, without labels. So they have fewer labels than an entry without "
            "server_unlabelled; write that key in train to give all entries the same."
        )

    def server_memory(self, setting: fedbench.Setting) -> int:
        # Beside the messages, it has their mean, the student, its gradient and Adam's two moments.
        return (setting.cohort_size + 5) * setting.sent_bytes

    def aggregate(self, server: fedbench.Server, replies: Iterator[fedbench.Reply]) -> nn.Module:
        teachers = []
        mean: dict[str, Tensor] = {}
        for reply in replies:
            teachers.append(reply.message)
            for name, part in reply.message.items():
                mean[name] = mean.get(name, 0) + reply.share * part
        server.load(mean)

        student = server.model.train()
        trained = [parameter for parameter in student.parameters() if parameter.requires_grad]
        optimizer = torch.optim.Adam(trained, self.distil_lr)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps)
        for _ in range(self.steps):
            inputs = server.unlabelled.sample(self.distil_batch).view()
            logits = torch.stack([server.logits(inputs, teacher) for teacher in teachers])
            targets = logits.mean(0).softmax(1)
            with torch.enable_grad():
                answers = server.logits(inputs).log_softmax(1)
                optimizer.zero_grad()
                F.kl_div(answers, targets, reduction="batchmean").backward()
            nn.utils.clip_grad_norm_(trained, MAX_GRADIENT_NORM)
            optimizer.step()
            schedule.step()
        return student
