"""Check on handwritten digits that each kind of algorithm does what its paper says.

No option is tuned. docs/algorithms.md has some of the numbers.
"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import typer

import fedbench

SKEWED = {"name": "dirichlet", "clients": 10, "alpha": 0.1}
CLEAN = {"name": "iid", "clients": 10}
MISLABELLED = {"name": "iid", "clients": 10, "mislabelled": 0.4}
FOR_SKEW = [
    *("fedavg", "local", "finetune", "fedper", "fedrep", "fedbabu", "lg-fedavg", "ditto"),
    *("apfl", "fedrod", "fedproto", "fedlc", "fedrs", "fedntd", "feddecorr", "ccvr"),
    *("fedexp", "topk", "qsgd"),
]
ROBUST = ["fedavg", "median", {"name": "trimmed-mean", "trim": 0.4}, {"name": "krum", "faulty": 3}]
# Each study has a partition, algorithms and a number of rounds.
STUDIES: dict[str, tuple[dict[str, Any], list[Any], int]] = {
    "skewed": (SKEWED, FOR_SKEW, 10),
    "skewed-longer": (SKEWED, ["fedavg", "fedexp"], 30),
    "clean": (CLEAN, ["fedavg", "median"], 10),
    "mislabelled": (MISLABELLED, ROBUST, 10),
    "mislabelled-longer": (MISLABELLED, ["fedavg", "median"], 30),
}


def main(out: Path, workers: int = 2) -> None:
    for name, (partition, algorithms, rounds) in STUDIES.items():
        spec = {
            "datasets": [{"name": "digits", "partition": partition}],
            "architectures": ["fedavg-cnn"],
            "algorithms": algorithms,
            "seeds": [0, 1, 2],
            "train": {"rounds": rounds, "lr": 0.05, "optimizer_state": "reset", "eval_every": 10},
        }
        with redirect_stdout(sys.stderr):
            runs = fedbench.sweep(spec, out / name, workers=workers).runs
        cells = runs.groupby("algorithm", sort=False)
        table = 100 * cells[["accuracy", "client_accuracy"]].mean()
        uploads = cells.bytes_up.mean()
        table["upload (%)"] = 100 * uploads / uploads["fedavg"]
        print(name, table.round(1).to_string(), sep="\n")


if __name__ == "__main__":
    typer.run(main)
