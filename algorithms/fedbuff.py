from typing import Annotated

from pydantic import Field

import fedbench

LARGEST_DEFAULT_BUFFER = 10


@fedbench.algorithm("fedbuff", version=1, citation="Nguyen et al., 2022, arXiv:2106.06639")
class FedBuff(fedbench.Algorithm):
    """The server steps after a few replies, and waits for no others.

    By default, the buffer holds half of the clients that train at one time, and at most 10.

    The weights move by server_lr times the mean of update / (1 + staleness)^staleness_power.

    We read its authors' code (facebookresearch/FLSim, FedBuffAggregator), and could not get the
    paper's full text. We take the buffer's weighted mean, and FLSim by default its sum. FLSim's
    polynomial weight is 1 at a staleness that the user gives, and ours at 0. The power 0.5 is our
    choice. FLSim starts clients at a given rate, and may draw one that is still away. Here a client
    is idle while its reply waits in the buffer.
    """

    # It has no tuning range, since a larger buffer gains accuracy at a cost in time.
    buffer: Annotated[int, Field(ge=1)] | None = None
    server_lr: Annotated[float, Field(gt=0), fedbench.Range(0.1, 3, log=True)] = 1.0
    staleness_power: Annotated[float, Field(ge=0), fedbench.Range(0, 1)] = 0.5

    def check_setting(self, setting: fedbench.Setting) -> None:
        if not setting.sent:
            raise fedbench.InputError("has clients that send no weights to buffer; keep one part")

    def asynchrony(self, concurrency: int) -> fedbench.Asynchrony:
        default = min(max(1, concurrency // 2), LARGEST_DEFAULT_BUFFER)
        return fedbench.Asynchrony(self.buffer or default, self._scale)

    def _scale(self, staleness: int) -> float:
        return float(self.server_lr / (1 + staleness) ** self.staleness_power)
