"""The device, the number of workers, and the record of what a run was computed with."""

import gc
import importlib.metadata
import json
import math
import os
import platform
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from fedbench.registry.plugins import BUILTIN
from fedbench.utils.errors import InputError, unknown
from fedbench.version import __version__

DEVICES = ("auto", "cpu", "cuda")
MAX_DEFAULT_WORKERS = 8  # Each worker holds torch and a model, which take a gigabyte or more.


def gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(asked: str, gpus: int, lack: str) -> str:
    if asked not in DEVICES:
        raise InputError(unknown("device", asked, DEVICES), "device")
    if asked == "cuda" and not gpus:
        raise InputError(f"cuda was asked for, but {lack}. Or choose cpu", "device")
    return "cuda" if gpus else "cpu"


def default_workers(threads: int) -> int:
    return max(1, min(cores() // threads, MAX_DEFAULT_WORKERS))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_has_bf16() -> bool:
    """Other CPUs emulate bf16, many times more slowly."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def free_memory(device: torch.device) -> float:
    """Return a GPU's free bytes. Other devices have no limit that we keep to."""
    if device.type != "cuda":
        return math.inf
    gc.collect()  # Otherwise this worker's previous run would count as memory in use.
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5", encoding="ascii")


def peak_memory(device: torch.device) -> int | None:
    """Return the peak bytes of GPU tensors, or on a CPU of resident memory (Linux only)."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if not os.access("/proc/self/clear_refs", os.W_OK):
        return None
    return 1024 * int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0])


@cache
def environment(device: torch.device) -> dict[str, str]:
    # A CPU's vector instructions decide which kernels run, and so affect rounding.
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "fedbench": __version__,
        "commit": _commit(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("torch", "timm", "numpy")},
        "system": platform.system(),
        "device": device.type,
        "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
    }


def _commit() -> str:
    """Return the commit of the checkout, or of pip's git URL. A wheel's commit is unknown."""
    with suppress(OSError, subprocess.CalledProcessError, ImportError, KeyError):
        if (BUILTIN / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            done = subprocess.run(command, cwd=BUILTIN, capture_output=True, text=True, check=True)
            return done.stdout.strip()
        origin = importlib.metadata.distribution("fedbench").read_text("direct_url.json")
        return str(json.loads(origin or "{}")["vcs_info"]["commit_id"])
    return "unknown"
