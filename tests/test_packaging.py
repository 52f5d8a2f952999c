"""fedbench as a user installs it, away from the checkout."""

import os
import shutil
import site
import subprocess
import tomllib
import venv
from pathlib import Path

import pytest
from helpers import PLUGINS, ROOT, run_python

pytestmark = pytest.mark.packaging

USING_EVERY_DEPENDENCY = (
    "releases",
    "manifest",
    "images",
    "typed_input",
    "tensors_and_outputs",
)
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


def wheel():
    run_python("-m", "build", "--outdir", "dist", ROOT, check=True)  # by way of the sdist
    return str(next(Path("dist").glob("*.whl")))


def git_url():
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_sweeps_plug_ins(source, tmp_path):
    venv.create("env", with_pip=True)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/fedbench"
    run(python, "-m", "pip", "install", "--no-deps", source())
    # Borrow the dependencies, and not the editable install, instead of fetching torch again.
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    Path("study").mkdir()
    Path("study/spec.yaml").write_text(SPEC)
    for plugin in PLUGINS:
        shutil.copy(plugin, "study")

    assert str(tmp_path) in run(python, "-c", "import fedbench; print(fedbench.__file__)")
    assert run(command, "sweep", "study/spec.yaml").count("after round 1") == 4
    assert "25 to train" in run(command, "sweep", "--dry-run")
    assert not (packages / "datasets").exists()
    run(python, "-c", "from datasets import load_dataset")


def test_hugging_faces_datasets_imports_in_the_checkout_too():
    assert run_python("-c", "from datasets import load_dataset", cwd=ROOT).returncode == 0


def test_the_oldest_dependencies_that_we_allow_work(tmp_path):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    oldest = [each.replace(">=", "==") for each in declared["dependencies"]]
    assert all("==" in each for each in oldest)
    venv.create(home := tmp_path / "oldest", with_pip=True)
    try:
        run(home / "bin/pip", "install", "--no-compile", *oldest, "pytest", "hypothesis", ROOT)
        assert "Usage" in run(home / "bin/fedbench", "sweep", "--help")
        assert "25 to train" in run(home / "bin/fedbench", "sweep", "--dry-run")
        tests = [ROOT / f"tests/test_{name}.py" for name in USING_EVERY_DEPENDENCY]
        chosen = ["-m", "not gpu", "-k", "not hugging_face_writes"]  # That one needs `datasets`.
        run(home / "bin/pytest", "-p", "no:cacheprovider", *chosen, *tests)
    finally:
        shutil.rmtree(home)  # It holds gigabytes, which pytest would keep.
