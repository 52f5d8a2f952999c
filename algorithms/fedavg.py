import fedbench


@fedbench.algorithm("fedavg", version=1, citation="McMahan et al., 2017, arXiv:1602.05629")
class FedAvg(fedbench.Algorithm):
    """The server averages the clients' weights.

    The mean includes BatchNorm's statistics. Integer counters get the rounded mean.
    """
