"""A paper's claims, judged on a sweep's folder or a site. The rule is in leaderboards/README.md.

python -m benchmarks.claims CLAIMS.yaml FOLDER
"""

import itertools
import sys
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import yaml
from pydantic import BaseModel

import fedbench
from fedbench.report.statistics import ALPHA, Estimate, paired, quantile

LABELS = ["partition_label", "architecture_label", "algorithm_label"]
UNITS = {"accuracy": "points", "drop": "points", "rounds": "rounds", "tms": "million"}


class Claim(BaseModel, extra="forbid"):
    """The claim that each of `ahead` beats each of `behind`, or loses by under `allowance`."""

    claim: str
    source: str
    measure: Literal["accuracy", "drop", "rounds", "tms"] = "accuracy"
    among: list[str] = []  # The runs of both sides have these labels.
    ahead: list[str]  # Each item is a label, or several joined by " + ".
    behind: list[str]
    allowance: float = 0


class Side(NamedTuple):
    # There is a score for each seed. Higher is better, and NaN is a lost seed.
    scores: "pd.Series[float]"
    resolution: float
    # It is True if a run missed the target, since a miss counts as only one more round.
    is_flattered: bool = False


class Lead(NamedTuple):
    name: str
    gap: Estimate
    can_hold: bool
    can_fail: bool

    def __str__(self) -> str:
        if not (self.can_hold or self.can_fail):
            return f"unknown {self.name}"
        bound = "≥ " if not self.can_fail else "≤ " if not self.can_hold else ""
        return f"{bound}{self.gap.mean:+.1f} ± {self.gap.margin:.1f} {self.name}"


def side(runs: pd.DataFrame, measure: str, labels: list[str]) -> Side:
    if measure == "drop":
        even, skewed = (side(runs, "accuracy", [*labels, each]) for each in ("split-1", "split-3"))
        return Side(skewed.scores - even.scores, even.resolution)
    own = runs[runs[LABELS].isin(labels).sum(axis=1) == len(labels)]
    if own.empty:
        raise ValueError(f"{labels} has no runs")
    if measure == "accuracy":
        scores, resolution, has_missed = 100 * own.accuracy, 100 / own.test_images.min(), False
    else:
        unit = own.parameters / 1e6 if measure == "tms" else 1
        scores = -unit * own.rounds_to_target.clip(upper=own.rounds_done + 1)
        resolution, has_missed = np.max(unit), bool(np.isinf(own.rounds_to_target).any())
    by_cell = own.assign(score=scores.where(own.status == "done")).pivot(
        index="seed", columns=LABELS, values="score"
    )
    return Side(by_cell.mean(axis=1, skipna=False), float(resolution), has_missed)


def lead(name: str, first: Side, second: Side) -> Lead:
    gap = paired(dict(first.scores), dict(second.scores), max(first.resolution, second.resolution))
    is_whole = bool((first.scores - second.scores).notna().all())
    return Lead(
        name, gap, is_whole and not first.is_flattered, is_whole and not second.is_flattered
    )


def leads(runs: pd.DataFrame, claim: Claim) -> list[Lead]:
    return [
        lead(
            f"of {names[0]} over {names[1]}" if len(claim.ahead) > 1 else f"over {names[1]}",
            *(side(runs, claim.measure, claim.among + name.split(" + ")) for name in names),
        )
        for names in itertools.product(claim.ahead, claim.behind)
    ]


def verdict(found: list[Lead], allowance: float) -> str:
    """Judge a claim. It holds only if all leads hold, so that test needs no correction.

    It fails if any one lead fails, so that test is corrected for the number of leads.
    """
    if all(each.can_hold and each.gap.mean - each.gap.margin > -allowance for each in found):
        return "held"
    for gap in (each.gap for each in found if each.can_fail):
        widening = quantile(gap.n - 1, ALPHA / len(found)) / quantile(gap.n - 1)
        if gap.mean + widening * gap.margin < -allowance:
            return "failed"
    return "undecided"


def table(claims: Path, folder: Path) -> str:
    results = fedbench.load(folder)
    test_images = results.classes.groupby("run_id").test_images.sum()
    runs = results.runs.query("not superseded").join(test_images, on="run_id")
    lines = ["| claim | verdict | lead, ± its 95% interval |", "|---|---|---|"]
    for written in yaml.safe_load(claims.read_bytes()):
        found = leads(runs, claim := Claim(**written))
        lines.append(
            f"| {claim.claim} ({claim.source}) | **{verdict(found, claim.allowance)}** "
            f"| {UNITS[claim.measure]}: {'; '.join(map(str, found))} |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(*map(Path, sys.argv[1:])))
