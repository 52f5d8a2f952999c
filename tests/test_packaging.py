"""fedbench as a user installs it, away from the checkout."""

import os
import shutil
import site
import subprocess
import venv
from pathlib import Path

import pytest
from helpers import PLUGINS, ROOT, run_python

import fedbench

pytestmark = pytest.mark.packaging

SPEC = """\
plugins: [nets.py, scaffold.py]
datasets: [{name: digits, partition: split-3}]
architectures: [net, {name: fedconv, size: nano}]
algorithms: [sharpness, fedavg]
train: {rounds: 1, clients_per_round: 1}
"""


def run(*command, **options):
    left_out = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")  # Or each process compiles torch anew.
    environment = {name: value for name, value in os.environ.items() if name not in left_out}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source):
    """Install fedbench in `env`, and return that environment's folder of packages."""
    venv.create("env", with_pip=True)
    run("env/bin/python", "-m", "pip", "install", "--no-deps", source)
    # Borrow the dependencies, and not the editable install, instead of fetching torch again.
    (packages,) = Path("env").resolve().glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    imported = run("env/bin/python", "-c", "import fedbench; print(fedbench.__file__)")
    assert Path(imported.strip()).is_relative_to(packages)
    assert not (packages / "datasets").exists()
    return packages


def test_an_installed_wheel_sweeps_plug_ins():
    run_python("-m", "build", "--outdir", "dist", ROOT, check=True)  # by way of the sdist
    install(next(Path("dist").glob("*.whl")))
    Path("study").mkdir()
    Path("study/spec.yaml").write_text(SPEC)
    for plugin in PLUGINS:
        shutil.copy(plugin, "study")

    run("env/bin/fedbench", "sweep", "study/spec.yaml", "--out=out", "--workers=1")
    assert list(fedbench.load("out").runs.status) == ["done"] * 4
    assert "demo: 40 runs" in run("env/bin/fedbench", "sweep", "--dry-run")
    run("env/bin/python", "-c", "from datasets import load_dataset")


def test_an_installation_from_a_git_url_has_every_file_and_plans_the_demonstration():
    package = install(f"git+{ROOT.as_uri()}") / "fedbench"
    committed = run("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=ROOT / "fedbench").split()
    assert "cli.py" in committed
    assert [name for name in committed if not (package / name).exists()] == []
    only_linear = "--set=exclude={architecture: mlp}"
    assert "demo: 20 runs" in run("env/bin/fedbench", "sweep", "--dry-run", only_linear)


def test_hugging_faces_datasets_imports_in_the_checkout_too():
    assert run_python("-c", "from datasets import load_dataset", cwd=ROOT).returncode == 0
