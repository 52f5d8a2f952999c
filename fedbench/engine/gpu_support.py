"""Why the installed torch cannot use this machine's GPU, and how to mend that."""

import os
import re
import subprocess
import warnings

import torch

from fedbench.utils.errors import InputError

_INSTALL = "install torch and torchvision for {} from pytorch.org"
# The oldest driver for each major version of CUDA.
_DRIVERS = {"12": 525, "13": 580}


def check(asked: str) -> str | None:
    """Refuse GPUs that torch has no kernels for. Return why torch finds no GPU, if one is there."""
    if torch.cuda.is_available():
        if problem := missing_kernels():
            raise InputError(f"{problem}, or choose cpu", "device")
        return None
    if (problem := unseen_gpu()) and asked == "auto":
        warnings.warn(f"training on the CPU, because {problem}", stacklevel=1)
    return problem


def missing_kernels() -> str | None:
    """Such a GPU counts as available, and then fails at its first operation."""
    built = [int(number) for number in re.findall(r"_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    gpus = range(torch.cuda.device_count())
    major, minor = max(map(torch.cuda.get_device_capability, gpus))
    if torch.version.hip or 10 * major + minor >= min(built, default=0):
        return None
    return (
        f"torch {torch.__version__} needs a GPU of sm_{min(built)} or later, and "
        f"{torch.cuda.get_device_name(0)} is sm_{major}{minor}; {_INSTALL.format('CUDA 12.6')}"
    )


def unseen_gpu() -> str | None:
    """Explain a GPU that the driver lists and torch does not, unless the user hid it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (gpus := listed_by_driver()):
        return None
    (name, driver), cuda = gpus[0], torch.version.cuda
    if cuda is None:
        return f"this torch was built for CPUs, so cannot use {name}; {_INSTALL.format('CUDA')}"
    if int(driver.partition(".")[0]) < (needed := _DRIVERS.get(cuda.partition(".")[0], 0)):
        return (
            f"this torch (CUDA {cuda}) needs NVIDIA driver {needed} or later, and {name} has "
            f"{driver}; update the driver, or {_INSTALL.format('an older CUDA')}"
        )
    return f"torch cannot open {name}, which the driver lists; check CUDA_VISIBLE_DEVICES"


def listed_by_driver() -> list[tuple[str, str]]:
    """Return each GPU's name and driver version."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return []
    return re.findall(r"^(.+), (\d[\d.]*)$", done.stdout, re.MULTILINE)
