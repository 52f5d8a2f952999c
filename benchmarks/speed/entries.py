"""The plug-in that the benchmark's specs load."""

import fedbench
from benchmarks.speed.clock import tick
from benchmarks.speed.cnn import cnn

fedbench.architecture("cnn")(cnn)


@fedbench.algorithm("clocked")
class Clocked(fedbench.Algorithm):
    """FedAvg that notes the end of each round."""

    def update_server(self, server: fedbench.Server) -> None:
        super().update_server(server)
        tick(server.weights.device)
