"""The other frameworks. Each runs in its own environment, with no network but loopback."""

import os
import site
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = {
    "flower": ["flwr[simulation]==1.42.0"],
    "pfl": ["pfl==0.6.0"],
    # FedML cannot be imported with later versions of the last two packages.
    "fedml": ["fedml==0.9.6", "setuptools<82", "sentry-sdk<3"],
}
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Otherwise `ray start` reports once that statistics are off.
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_OFFLINE": "1",
}
LOOPBACK_ONLY = ["unshare", "--net", "--map-root-user", "sh", "-c"]
LOOPBACK_ONLY += ['ip link set lo up && exec "$@"', "sh"]


def python_of(peer: str, environments: Path) -> Path:
    """Return the peer's Python, and install the peer if necessary.

    It sees our packages after its own, so that every contender uses the same torch.
    """
    home = environments / peer
    python, installed = home / "bin" / "python", home / "installed.txt"
    wanted = "\n".join([sys.executable, *REQUIREMENTS[peer]])
    if not installed.exists() or installed.read_text("utf-8") != wanted:
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        (packages,) = home.glob("lib/*/site-packages")
        (packages / "base.pth").write_text("\n".join(site.getsitepackages()), "utf-8")
        install = ["-m", "pip", "install", "--quiet", "--no-warn-conflicts", *REQUIREMENTS[peer]]
        subprocess.run([python, *install], check=True)
        installed.write_text(wanted, "utf-8")
    return python


def isolated(command: list[str], scratch: Path) -> tuple[list[str], dict[str, str]]:
    # Without this file Ray asks cloud metadata addresses as it starts, whatever else is off.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}", "ascii")
    own = {"PATH": os.environ["PATH"], "HOME": str(scratch), "RAY_TMPDIR": str(scratch)}
    return [*LOOPBACK_ONLY, *command], own | NO_TELEMETRY
