"""Measure what tuning gains from a poor learning rate, and what pruning saves.

docs/tuning.md has the numbers.
"""

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pandas as pd
import typer

import fedbench

SPEC: dict[str, Any] = {
    "datasets": [{"name": "digits", "partition": "split-2"}],
    "architectures": [{"name": name, "size": "nano"} for name in ("resnet", "convnext")],
    "algorithms": ["fedavg"],
    "seeds": [0, 1, 2],
    "train": {"rounds": 18, "optimizer": "adamw", "lr": 2e-5, "weight_decay": 0.05, "clip_norm": 1},
}


def main(out: Path, trials: int = 20) -> None:
    """Run the comparison. OUT should be new, or only the remaining work is timed."""
    rows = []
    with redirect_stdout(sys.stderr):
        rows += _tested("default", fedbench.sweep(SPEC, out / "default"), [{}, {}])
        for name, prune in (("pruned", True), ("unpruned", False)):
            started = time.perf_counter()
            tuned = fedbench.tune(SPEC | {"tune": {"prune": prune}}, trials, out / name)
            seconds = round(time.perf_counter() - started)
            studies = [
                {
                    "lr": study["train.lr"][study.is_best].item(),
                    "rounds trained": study.rounds_done.sum(),
                    "seconds, both": seconds,
                }
                for _, study in tuned.trials.groupby("study", sort=False)
            ]
            rows += _tested(name, fedbench.sweep(tuned, out / name), studies)
    print(pd.DataFrame(rows).to_string(index=False))


def _tested(
    name: str, results: fedbench.Results, studies: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    cells = results.runs.groupby("architecture", sort=False).accuracy
    return [
        {
            "architecture": architecture,
            "values": name,
            "test": f"{seeds.mean():.2%} ± {seeds.std():.2%}",
        }
        | study
        for (architecture, seeds), study in zip(cells, studies, strict=True)
    ]


if __name__ == "__main__":
    typer.run(main)
