"""Federated training as a textbook writes it: float64, state dicts, torch.optim, autograd.

It shares with the engine only the random streams that pick batches, cohorts and Share's pool.
"""

import copy
import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from fedbench.utils.hashing import seeded_rng


def as_input(pixels, mean=0.5, std=0.5):
    mean, std = (torch.tensor(each, dtype=torch.float64).reshape(-1, 1, 1) for each in (mean, std))
    return (torch.from_numpy(pixels).permute(0, 3, 1, 2).double() / 255 - mean) / std


class Oracle:
    def __init__(self, model, arrays, algorithm, train):
        self.names, self.options, self.train = algorithm["name"].split("+"), algorithm, train
        self.server = copy.deepcopy(model).double()
        self.x = as_input(arrays["x_train"], train.get("mean", 0.5), train.get("std", 0.5))
        self.y = torch.from_numpy(arrays["y_train"])
        self.data = self.arrange(arrays["client_train"])
        self.clients = [copy.deepcopy(self.server) for _ in self.data]
        self.optimizers = [self.new_optimizer(client) for client in self.clients]
        self.local = {
            f"{prefix}.{name}"
            for prefix, layer in self.server.named_modules()
            if "fedbn" in self.names and isinstance(layer, nn.BatchNorm2d)
            for name in layer.state_dict()
        }
        self.m = self.zeros()
        self.v = {name: zero + algorithm.get("tau", 0) ** 2 for name, zero in self.zeros().items()}
        self.control, self.controls = self.zeros(), [self.zeros() for _ in self.data]
        self.last_models, self.work = {}, {}
        for number in range(1, train["rounds"] + 1):
            self.run_round(number)

    def zeros(self):
        return {name: torch.zeros_like(p) for name, p in self.server.named_parameters()}

    def arrange(self, owners):
        data = [np.flatnonzero(owners == client).tolist() for client in np.unique(owners)]
        if "central" in self.names:
            return [list(range(len(owners)))]
        if "share" in self.names:
            rng, pool = seeded_rng(0, "arrange"), set()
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
        cohort = seeded_rng(0, "cohort", number).permutation(len(self.data))
        cohort = cohort[: self.train.get("clients_per_round")]
        total = sum(len(self.data[k]) for k in cohort)
        shares = {k: len(self.data[k]) / total for k in cohort}
        changes = {k: self.visit(number, k) for k in cohort}
        for name, x in self.server.state_dict().items():
            if name in self.local:
                continue
            mean = sum(self.clients[k].state_dict()[name].double() * shares[k] for k in cohort)
            if name in self.m:
                mean = self.step_server(name, x, mean, shares)
            x.copy_(mean if x.is_floating_point() else mean.round())
        for name in self.control:
            if "control-variates" in self.names:
                mean = sum(changes[k][name] * shares[k] for k in cohort)
                self.control[name] += mean * len(cohort) / len(self.data)
            if "scaffold" in self.names:
                self.control[name] = self.mean_control(name)

    def mean_control(self, name):
        """Over all clients, afresh: the engine keeps it up from the cohort's changes alone."""
        total = sum(map(len, self.data))
        return sum(
            own[name] * len(data) / total
            for own, data in zip(self.controls, self.data, strict=True)
        )

    def step_server(self, name, x, mean, shares):
        o, d = self.options, mean - x
        if adaptive := {"yogi", "fedadam", "fedadagrad"}.intersection(self.names):
            self.m[name], v = o["beta1"] * self.m[name] + (1 - o["beta1"]) * d, self.v[name]
            self.v[name] = {
                "yogi": lambda: v - (1 - o["beta2"]) * d**2 * torch.sign(v - d**2),
                "fedadam": lambda: o["beta2"] * v + (1 - o["beta2"]) * d**2,
                "fedadagrad": lambda: v + d**2,
            }[adaptive.pop()]()
            return x + o["server_lr"] * self.m[name] / (self.v[name].sqrt() + o["tau"])
        if "fedavgm" in self.names:
            if not isinstance(self.m[name], torch.optim.SGD):
                self.m[name] = torch.optim.SGD(
                    [x.clone()], o["server_lr"], o["beta"], nesterov=o.get("nesterov", False)
                )
            (moved,) = self.m[name].param_groups[0]["params"]
            moved.grad = -d
            self.m[name].step()
            return moved
        if "fednova" in self.names:
            effective = sum(shares[k] * self.work[k] for k in shares)
            moves = {k: self.clients[k].state_dict()[name] - x for k in shares}
            d = effective * sum(shares[k] * moves[k] / self.work[k] for k in shares if self.work[k])
        if "feddyn" in self.names:
            return mean - self.mean_control(name) / o["alpha"]
        return x + o.get("server_lr", 1) * d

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
            order = seeded_rng(0, "batches", number, int(k), epoch).permutation(self.data[k])
            batches += [order[first : first + size] for first in range(0, len(order), size)]
        self.client, self.start = k, copy.deepcopy(model)
        rates = [self.rate(number - 1 + step / len(batches)) for step in range(len(batches))]
        seen, decay = self.zeros(), self.train.get("weight_decay", 0)
        for lr, batch in zip(rates, batches, strict=True):
            self.accumulate(model, batch)
            for name, p in model.named_parameters():
                decays = p.ndim > 1 or self.train.get("weight_decay_on") != "weights"
                seen[name] += lr * (p.grad + decay * decays * p.detach())
                if {"control-variates", "scaffold"}.intersection(self.names):
                    p.grad += self.control[name] - self.controls[k][name]
            self.clip(model)
            for group in self.optimizers[k].param_groups:
                group["lr"] = lr
            self.optimizers[k].step()
        x, w = self.start.state_dict(), model.state_dict()
        self.last_models[k], self.work[k] = copy.deepcopy(model), self.unit_travel(rates)
        if "scaffold" in self.names and any(rates):  # option II is the mean gradient on the way
            self.controls[k] = {n: seen[n] / sum(rates) for n in seen}
        if "feddyn" in self.names:
            alpha = self.options["alpha"]
            self.controls[k] = {n: c - alpha * (w[n] - x[n]) for n, c in self.controls[k].items()}
        if "control-variates" not in self.names:
            return None
        change = {n: (x[n] - w[n]) / (len(batches) * lr) - self.control[n] for n in self.control}
        self.controls[k] = {n: self.controls[k][n] + change[n] for n in change}
        return change

    def unit_travel(self, rates):
        """How far SGD goes when every gradient is 1."""
        point = torch.zeros(1, dtype=torch.float64)
        optimizer = torch.optim.SGD([point], momentum=self.train.get("momentum", 0.9))
        for optimizer.param_groups[0]["lr"] in rates:
            point.grad = torch.ones_like(point)
            optimizer.step()
        return -point.item()

    def accumulate(self, model, batch):
        size, total = self.train.get("micro_batch_size") or len(batch), self.zeros()
        for first in range(0, len(batch), size):
            part = batch[first : first + size]
            self.differentiate(model, part)
            if {"sharpness", "fedsam"}.intersection(self.names):
                statistics = copy.deepcopy(dict(model.named_buffers()))
                self.differentiate_uphill(model, part)
                if "fedsam" in self.names:
                    model.load_state_dict(statistics, strict=False)
            for name, p in model.named_parameters():
                total[name] += p.grad * len(part) / len(batch)
        for name, p in model.named_parameters():
            p.grad = total[name]

    def differentiate(self, model, batch):
        smoothing = self.train.get("label_smoothing", 0)
        z = model[:-1](self.x[batch])
        loss = F.cross_entropy(model[-1](z), self.y[batch], label_smoothing=smoothing)
        if "moon" in self.names and self.client in self.last_models:
            others = (copy.deepcopy(each) for each in (self.start, self.last_models[self.client]))
            near, far = (
                torch.exp(
                    F.cosine_similarity(z, other[:-1](self.x[batch]).detach())
                    / self.options["temperature"]
                )
                for other in others
            )
            loss = loss - self.options["mu"] * torch.log(near / (near + far)).mean()
        if "feddyn" in self.names:
            for (name, w), x in zip(model.named_parameters(), self.start.parameters(), strict=True):
                loss = loss - (self.controls[self.client][name] * w).sum()
                loss = loss + self.options["alpha"] / 2 * (w - x.detach()).square().sum()
        if "fedprox" in self.names:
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
