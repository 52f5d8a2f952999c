"""FedProx with mu 0.5, written in the other ways that people write it."""

import fedbench


@fedbench.algorithm("penalty-in-the-loss")
class PenaltyInTheLoss(fedbench.Algorithm):
    def compute_gradient(self, visit, batch):
        visit.model.zero_grad()
        batch.backward(batch.loss() + 0.25 * (visit.weights - visit.received).square().sum())


@fedbench.algorithm("assigned-vectors")
class AssignedVectors(fedbench.Algorithm):
    def adjust_gradient(self, visit):
        visit.gradient = visit.gradient + 0.5 * (visit.weights - visit.received)

    def update_server(self, server):
        server.weights += server.update


@fedbench.algorithm("assigned-parameters")
class AssignedParameters(fedbench.Algorithm):
    def adjust_gradient(self, visit):
        for p, x in zip(visit.model.parameters(), visit.split(visit.received), strict=True):
            p.grad = p.grad + 0.5 * (p - x)
            p.data = p.data.clone()
