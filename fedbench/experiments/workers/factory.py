"""The choice between a worker pool on this machine and one on a Ray cluster."""

from fedbench.experiments.workers.pool import WorkerPool
from fedbench.utils.errors import InputError


def make_pool(device: str, workers: int | None, runs_per_gpu: int, ray: str | None) -> WorkerPool:
    if ray is None:
        return WorkerPool(device, workers, runs_per_gpu)
    try:
        from fedbench.experiments.workers.ray_pool import RayWorkerPool
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error}; in fedbench's folder, run pip install '.[ray]'", "ray"
        ) from None
    return RayWorkerPool(device, workers, runs_per_gpu, ray)
