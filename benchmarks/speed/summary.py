"""The table of timings, and the check that all contenders did the same work."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benchmarks.speed.timing import Turn

# This is a share of the bare loop's change in loss. Training magnifies rounding differences.
MAX_LOSS_GAP = 0.05
HEADER = [
    "work",
    "contender",
    "start-up, s",
    "seconds (range)",
    "speed",
    "peak GB",
    "loss",
    "fast paths",
]


def table(turns: Sequence[Turn]) -> str:
    """Return a Markdown table. Each speed is relative to the bare loop on the same workload."""
    groups: dict[tuple[str, str], list[Turn]] = defaultdict(list)
    for turn in turns:
        groups[turn.workload, turn.contender].append(turn)
    times = {key: np.concatenate([each.seconds for each in group]) for key, group in groups.items()}
    rows = [HEADER, ["---"] * len(HEADER)]
    for (workload, contender), group in groups.items():
        own, bare = times[workload, contender], times.get((workload, "bare"))
        start_ups = [turn.start_up for turn in group if turn.start_up is not None]
        rows.append(
            [
                workload,
                contender,
                f"{np.median(start_ups):.1f}" if start_ups else "",
                f"{np.median(own):.2f} ({own.min():.2f} to {own.max():.2f})",
                "" if bare is None else f"{np.median(bare) / np.median(own):.2f}x",
                f"{max(turn.memory for turn in group) / 1e9:.2f}",
                f"{np.mean(group[0].losses):.4f}",
                group[0].fast_paths,
            ]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def disagreements(turns: Sequence[Turn], first_losses: Mapping[str, list[float]]) -> Iterator[str]:
    bare = {turn.workload: turn.losses for turn in turns if turn.contender == "bare"}
    for turn in (turn for turn in turns if turn.workload in bare):
        runs = zip(first_losses[turn.workload], bare[turn.workload], turn.losses, strict=True)
        for number, (first, expected, found) in enumerate(runs, 1):
            if not abs(found - expected) <= MAX_LOSS_GAP * abs(expected - first):
                yield (
                    f"{turn.workload}, run {number}: from {first:.4f}, {turn.contender} ended at "
                    f"{found:.4f} and the bare loop at {expected:.4f}"
                )
