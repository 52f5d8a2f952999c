"""Federated training as a textbook writes it: float64, state dicts, torch.optim, autograd.

It shares with the engine only the random streams that pick batches, cohorts and Share's pool.
"""

import copy
import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from fedbench.hashing import stream


def as_input(pixels, mean=0.5, std=0.5):
    mean, std = (torch.tensor(each, dtype=torch.float64).reshape(-1, 1, 1) for each in (mean, std))
    return (torch.from_numpy(pixels).permute(0, 3, 1, 2).double() / 255 - mean) / std


class Oracle:
    def __init__(self, model, arrays, algorithm, train):
        self.name, self.options, self.train = algorithm["name"], algorithm, train
        self.server = copy.deepcopy(model).double()
        self.x = as_input(arrays["x_train"], train.get("mean", 0.5), train.get("std", 0.5))
        self.y = torch.from_numpy(arrays["y_train"])
        self.data = self.arrange(arrays["client_train"])
        self.clients = [copy.deepcopy(self.server) for _ in self.data]
        self.optimizers = [self.new_optimizer(client) for client in self.clients]
        self.local = {
            f"{prefix}.{name}"
            for prefix, layer in self.server.named_modules()
            if self.name == "fedbn" and isinstance(layer, nn.BatchNorm2d)
            for name in layer.state_dict()
        }
        self.m = self.zeros()
        self.v = {name: zero + algorithm.get("tau", 0) ** 2 for name, zero in self.zeros().items()}
        self.control, self.controls = self.zeros(), [self.zeros() for _ in self.data]
        for number in range(1, train["rounds"] + 1):
            self.run_round(number)

    def zeros(self):
        return {name: torch.zeros_like(p) for name, p in self.server.named_parameters()}

    def arrange(self, owners):
        data = [np.flatnonzero(owners == client).tolist() for client in np.unique(owners)]
        if self.name == "central":
            return [list(range(len(owners)))]
        if self.name == "share":
            rng, pool = stream(0, "arrange"), set()
            for own in data:
                pool |= set(rng.permutation(own)[: round(self.options["fraction"] * len(own))])
            return [sorted(set(own) | pool) for own in data]
        return data

    def new_optimizer(self, model):
        decay = self.train.get("weight_decay", 0)
        groups = [{"params": list(model.parameters())}]
        if self.train.get("weight_decay_on") == "weights":
            weights = [model[0].weight, model[-1].weight]
            others = [*model[1].parameters(), model[-1].bias]
            groups = [{"params": weights}, {"params": others, "weight_decay": 0}]
        if self.train.get("optimizer") == "adamw":
            return torch.optim.AdamW(groups, weight_decay=decay)
        momentum = self.train.get("momentum", 0.9)
        return torch.optim.SGD(groups, momentum=momentum, weight_decay=decay)

    def rate(self, time):
        lr, warmup = self.train["lr"], self.train.get("warmup_rounds", 0)
        if time < warmup:
            return lr * time / warmup
        if self.train.get("schedule") == "constant":
            return lr
        angle = math.pi * (time - warmup) / (self.train["rounds"] - warmup)
        return 1e-6 + (lr - 1e-6) * math.cos(angle / 2) ** 2

    def run_round(self, number):
        cohort = stream(0, "cohort", number).permutation(len(self.data))
        cohort = cohort[: self.train.get("clients_per_round")]
        total = sum(len(self.data[k]) for k in cohort)
        shares = {k: len(self.data[k]) / total for k in cohort}
        changes = {k: self.visit(number, k) for k in cohort}
        for name, x in self.server.state_dict().items():
            if name in self.local:
                continue
            mean = sum(self.clients[k].state_dict()[name].double() * shares[k] for k in cohort)
            if self.name == "yogi" and name in self.m:
                o, d = self.options, mean - x
                self.m[name] = o["beta1"] * self.m[name] + (1 - o["beta1"]) * d
                self.v[name] -= (1 - o["beta2"]) * d**2 * torch.sign(self.v[name] - d**2)
                mean = x + o["server_lr"] * self.m[name] / (self.v[name].sqrt() + o["tau"])
            x.copy_(mean if x.is_floating_point() else mean.round())
        if self.name == "control-variates":
            for name in self.control:
                mean = sum(changes[k][name] * shares[k] for k in cohort)
                self.control[name] += mean * len(cohort) / len(self.data)

    def receive(self, k):
        sent = {name: x for name, x in self.server.state_dict().items() if name not in self.local}
        self.clients[k].load_state_dict(sent, strict=False)
        return self.clients[k]

    def visit(self, number, k):
        model, size = self.receive(k).train(), self.train["batch_size"]
        if self.train.get("optimizer_state") == "reset":
            self.optimizers[k] = self.new_optimizer(model)
        batches = []
        for epoch in range(self.train.get("local_epochs", 1)):
            order = stream(0, "batches", number, int(k), epoch).permutation(self.data[k])
            batches += [order[first : first + size] for first in range(0, len(order), size)]
        for step, batch in enumerate(batches):
            self.accumulate(model, batch)
            if self.name == "control-variates":
                for name, p in model.named_parameters():
                    p.grad += self.control[name] - self.controls[k][name]
            self.clip(model)
            for group in self.optimizers[k].param_groups:
                lr = group["lr"] = self.rate(number - 1 + step / len(batches))
            self.optimizers[k].step()
        if self.name != "control-variates":
            return None
        x, w = self.server.state_dict(), model.state_dict()
        change = {n: (x[n] - w[n]) / (len(batches) * lr) - self.control[n] for n in self.control}
        self.controls[k] = {n: self.controls[k][n] + change[n] for n in change}
        return change

    def accumulate(self, model, batch):
        size, total = self.train.get("micro_batch_size", len(batch)), self.zeros()
        for first in range(0, len(batch), size):
            part = batch[first : first + size]
            self.differentiate(model, part)
            if self.name == "sharpness":
                self.differentiate_uphill(model, part)
            for name, p in model.named_parameters():
                total[name] += p.grad * len(part) / len(batch)
        for name, p in model.named_parameters():
            p.grad = total[name]

    def differentiate(self, model, batch):
        smoothing = self.train.get("label_smoothing", 0)
        loss = F.cross_entropy(model(self.x[batch]), self.y[batch], label_smoothing=smoothing)
        if self.name == "fedprox":
            power = 2 if self.options.get("squared", True) else 1
            for w, x in zip(model.parameters(), self.server.parameters(), strict=True):
                loss = loss + self.options["mu"] / 2 * (w - x.detach()).norm() ** power
        model.zero_grad()
        loss.backward()

    def differentiate_uphill(self, model, batch):
        norm = sum(p.grad.square().sum() for p in model.parameters()).sqrt()
        before = [p.detach().clone() for p in model.parameters()]
        for p in model.parameters():
            p.data += self.options["rho"] * p.grad / norm
        self.differentiate(model, batch)
        for p, value in zip(model.parameters(), before, strict=True):
            p.data = value

    @torch.no_grad()
    def clip(self, model):
        if limit := self.train.get("agc"):
            for p in model[:-1].parameters():
                units = zip(p, p.grad, strict=True) if p.ndim > 1 else [(p, p.grad)]
                for weight, gradient in units:
                    most = limit * max(weight.norm(), 1e-3)
                    if gradient.norm() > most:
                        gradient *= most / gradient.norm()
        if limit := self.train.get("clip_norm"):
            nn.utils.clip_grad_norm_(model.parameters(), limit)
