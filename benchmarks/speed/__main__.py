import dataclasses
import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import platformdirs
import torch
import typer

from benchmarks.speed import peers, summary
from benchmarks.speed.script import Script
from benchmarks.speed.timing import TUNED, Turn, final_loss, take_turn
from benchmarks.speed.workloads import workloads, write
from fedbench.engine import hardware

GROUPS = ["a", "clients", "b", "nano", "nano-sweep", "paper"]
ENVIRONMENTS = platformdirs.user_cache_path("fedbench") / "peers"


def main(
    groups: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(GROUPS)} and small-sweep.")
    ] = None,
    device: str = "cpu",
    fast: Annotated[str, typer.Option(help="Also time fedbench with this --fast.")] = "",
    repeats: Annotated[int, typer.Option(min=1)] = 3,
    only: Annotated[str, typer.Option(help="Workloads with this in their name.")] = "",
    with_peers: Annotated[bool, typer.Option("--peers/--no-peers")] = True,
    environments: Annotated[Path, typer.Option(help="Where peers are installed.")] = ENVIRONMENTS,
    miniature: Annotated[bool, typer.Option(help="Only show that it all runs.")] = False,
    out: Annotated[Path | None, typer.Option(help="A JSON file for every measurement.")] = None,
) -> None:
    """Time the contenders in turn, on a machine that does nothing else."""
    if unknown := set(groups or ()) - {*GROUPS, "small-sweep"}:
        raise typer.BadParameter(f"no workload is called {unknown.pop()}")
    chosen = [each for group in groups or GROUPS for each in workloads(group, device)]
    chosen = [each.miniature() if miniature else each for each in chosen if only in each.name]
    if not chosen:
        raise typer.BadParameter(f"no workload has {only} in its name")
    environment = hardware.environment(torch.device(device)) | {"cores": hardware.cores()}
    turns: list[Turn] = []
    with tempfile.TemporaryDirectory() as name:
        folders = {each.name: Path(name, str(number)) for number, each in enumerate(chosen)}
        for workload in chosen:
            write(workload, folders[workload.name])
        first = {name: list(map(final_loss, Script.read_all(at))) for name, at in folders.items()}
        for workload in chosen * repeats:
            for contender in (*workload.contenders, *([TUNED] if fast else [])):
                if with_peers or contender not in peers.REQUIREMENTS:
                    folder, venvs = folders[workload.name], environments.resolve()
                    turns.append(take_turn(workload.name, contender, folder, device, fast, venvs))
                    print(turns[-1], file=sys.stderr)
                    if out:  # The file is written after each turn, so a stop loses only one.
                        done = list(map(dataclasses.asdict, turns))
                        record = {"environment": environment, "first_losses": first, "turns": done}
                        out.write_text(json.dumps(record, indent=1), "utf-8")
    print(summary.table(turns))
    if problems := dict.fromkeys(summary.disagreements(turns, first)):
        raise SystemExit("\n".join(["The final losses do not agree.", *problems]))
    print("The final losses agree.")


typer.run(main)
