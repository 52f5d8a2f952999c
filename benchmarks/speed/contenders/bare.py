"""A careful loop in plain eager PyTorch, on all the cores or with its data on the GPU.

It uses one model, fused optimisers and an in-place running mean. It writes no checkpoint.
"""

import sys
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.speed.clock import tick
from benchmarks.speed.script import Script

TEST_BATCH = 256


class Loop:
    def __init__(self, script: Script, device: str) -> None:
        self.script, self.device, self.model = script, device, script.model().to(device)
        self.name, self.options = script.algorithm["name"], script.algorithm["options"]
        self.parameters: list[Tensor] = list(self.model.parameters())
        floats = [each for each in self.model.buffers() if each.is_floating_point()]
        norms = [each for each in self.model.modules() if isinstance(each, nn.BatchNorm2d)]
        self.local = [
            tensor
            for norm in (norms if self.name == "fedbn" else [])
            for tensor in (*norm.parameters(), *norm.buffers())
            if tensor.is_floating_point()
        ]
        local_ids = set(map(id, self.local))
        self.shared = [each for each in self.parameters + floats if id(each) not in local_ids]
        self.server, self.first_local = _copies(self.shared), _copies(self.local)
        self.kept: dict[int, list[Tensor]] = {}
        self.moments = [
            (torch.zeros_like(each), torch.full_like(each, self.options["tau"] ** 2))
            for each in (self.parameters if self.name == "yogi" else [])
        ]
        self.optimizer_of = cache(self._new_optimizer)
        self.autocast = partial(
            torch.autocast, device, torch.bfloat16, script.train["precision"] == "bf16"
        )
        on_gpu = script.arrays.items() if device == "cuda" else ()
        self.on_gpu = {name: torch.tensor(array, device=device) for name, array in on_gpu}

    def run(self) -> None:
        for number, visits in enumerate(self.script.rounds, 1):
            mean = [torch.zeros_like(each) for each in self.server]
            total = sum(len(chosen) for _, chosen in visits)
            for client, chosen in visits:
                self._load(self.kept.get(client, self.first_local))
                self._visit(client, chosen)
                with torch.no_grad():
                    torch._foreach_add_(mean, self.shared, alpha=len(chosen) / total)
                self.kept[client] = _copies(self.local)
            self._update_server(mean)
            tick(self.device)
            if number % self.script.train["eval_every"] == 0 or number == len(self.script.rounds):
                for local in self.kept.values() if self.local else [[]]:
                    self._load(local)
                    print(f"round {number}: accuracy {self._accuracy():.4f}")
        self._load(self.first_local)
        self.script.hand_in(self.model.cpu())

    def _new_optimizer(self, _: int) -> torch.optim.Optimizer:
        train = self.script.train
        if train["optimizer"] == "sgd":
            return torch.optim.SGD(self.parameters, train["lr"], fused=True)
        decay = train["weight_decay"]
        return torch.optim.AdamW(self.parameters, train["lr"], weight_decay=decay, fused=True)

    @torch.no_grad()
    def _load(self, local: list[Tensor]) -> None:
        torch._foreach_copy_(self.shared + self.local, self.server + local)

    def _examples(self, chosen: list[int] | slice, split: str) -> tuple[Tensor, Tensor]:
        if not self.on_gpu:
            return self.script.examples(chosen, split)
        pixels, labels = (self.on_gpu[f"{xy}_{split}"][chosen] for xy in "xy")
        return self.script.images(pixels), labels

    def _visit(self, client: int, chosen: list[int]) -> None:
        train = self.script.train
        optimizer = self.optimizer_of(client if train["optimizer"] == "adamw" else 0)
        self.model.train()
        batches = (each.split(train["batch_size"]) for each in self._examples(chosen, "train"))
        for images, labels in zip(*batches, strict=True):
            optimizer.zero_grad()
            with self.autocast():
                logits = self.model(images)
            F.cross_entropy(logits.float(), labels).backward()
            if self.name == "fedprox":
                self._pull_to_server()
            if train["clip_norm"]:
                nn.utils.clip_grad_norm_(self.parameters, train["clip_norm"], foreach=True)
            optimizer.step()

    @torch.no_grad()
    def _pull_to_server(self) -> None:
        drift = torch._foreach_sub(self.parameters, self.server[: len(self.parameters)])
        gradients = [each.grad for each in self.parameters if each.grad is not None]
        torch._foreach_add_(gradients, drift, alpha=self.options["mu"])

    def _update_server(self, mean: list[Tensor]) -> None:
        rule = self.options
        for old, new, (m, v) in zip(self.server, mean, self.moments, strict=False):
            update = new - old
            m.lerp_(update, 1 - rule["beta1"])
            v.sub_((1 - rule["beta2"]) * update**2 * (v - update**2).sign())
            new.copy_(old + rule["server_lr"] * m / (v.sqrt() + rule["tau"]))
        self.server = mean

    @torch.no_grad()
    def _accuracy(self) -> float:
        self.model.eval()
        images, labels = self._examples(slice(None), "test")
        with self.autocast():
            logits = torch.cat([self.model(batch) for batch in images.split(TEST_BATCH)])
        return float((logits.argmax(1) == labels).float().mean())


def _copies(tensors: list[Tensor]) -> list[Tensor]:
    return [each.detach().clone() for each in tensors]


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    for script in Script.read_all(Path(sys.argv[1])):
        Loop(script, sys.argv[2]).run()
