"""The command line. Commands import what they need, so that `--help` is quick."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedbench
from fedbench.errors import InputError, unknown

if TYPE_CHECKING:
    from fedbench.registry.entry import Entry
    from fedbench.runner.sweeping import Sweep

CRASHED, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fedbench {fedbench.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Which architecture, with which federated algorithm?"""


@app.command()
def sweep(
    spec: Annotated[str, typer.Argument(help="A spec file, or the name of a study.")] = "demo",
    out: Annotated[
        Path | None, typer.Option(help="Where runs are kept.", show_default="runs/NAME")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    workers: Annotated[
        int | None,
        typer.Option(
            help="Runs at once; 0 trains in this process.", show_default="one a core, or one a GPU"
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key: train.rounds=5."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs and what is done; train nothing.")
    ] = False,
) -> None:
    """Train the runs that are missing, then print the leaderboards."""
    from fedbench.report.boards import build_report
    from fedbench.report.terminal import make_console, print_report
    from fedbench.spec.source import read_spec

    with _plain_messages(interrupted="finished rounds are kept, and the same command goes on"):
        source = read_spec(spec, assignments or ())
        from fedbench.runner.sweeping import Sweep  # torch loads once the spec has been read

        planned = Sweep(source, out, device, workers)
        if dry_run:
            _print_plan(planned)
            return
        console = make_console()
        runs = planned.run(console).runs
        print_report(console, build_report(planned.folder))
        console.print(
            f"Written to {planned.folder.path / 'leaderboard.md'} and .csv", soft_wrap=True
        )
    crashed = runs.run_id[~runs.status.isin(["done", "diverged"])]
    for run_id in crashed:
        typer.echo(f"failed: see {planned.folder.run(run_id).error_file}", err=True)
    if len(crashed):
        raise typer.Exit(CRASHED)


@app.command()
def leaderboard(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out folder of a sweep.")],
    target: Annotated[
        float | None, typer.Option(help="Accuracy from 0 to 1.", show_default="the spec's")
    ] = None,
    format_name: Annotated[
        str, typer.Option("--format", help="table, markdown, csv, json or latex.")
    ] = "table",
) -> None:
    """Print the accuracy, rounds-to-target and TMS leaderboards of a folder."""
    from fedbench.report.boards import build_report
    from fedbench.report.formats import FORMATS
    from fedbench.report.terminal import make_console, print_report
    from fedbench.store.folders import StudyFolder

    with _plain_messages():
        if (name := format_name.casefold()) not in (names := ("table", *FORMATS)):
            raise InputError(unknown("format", format_name, names), "--format")
        report = build_report(StudyFolder(folder.expanduser()), target)
        if name == "table":
            print_report(make_console(), report)
        else:
            typer.echo(FORMATS[name](report).encode(), nl=False)


@app.command("list")
def list_entries(
    plugins: Annotated[
        list[Path] | None, typer.Option("--plugin", help="Also list this file's entries.")
    ] = None,
) -> None:
    """List the architectures, algorithms, datasets, partitions and studies."""
    from fedbench.registry.catalog import Catalog
    from fedbench.report.terminal import make_console, print_table
    from fedbench.spec.source import read_spec, studies

    with _plain_messages():
        console, catalog = make_console(), Catalog(plugins or (), Path.cwd())
        for kind in ("architecture", "algorithm", "dataset", "partition"):
            rows = map(_describe, catalog.entries(kind))
            print_table(console, f"{kind.title()}s", ["name", "options", "what it is"], rows)
        notes = [[name, read_spec(file).spec.note] for name, file in studies().items()]
        print_table(console, "Studies", ["name", "note"], notes)


def _describe(entry: "Entry") -> list[str]:
    from fedbench.spec.choices import show_value

    options = [
        name if default is ... else f"{name}={show_value(default)}"
        for name, default in entry.defaults.items()
    ]
    about = f"{entry.summary} ({entry.citation})" if entry.citation else entry.summary
    return [", ".join((entry.name, *entry.aliases)), " ".join(options), about]


def _print_plan(planned: "Sweep") -> None:
    from fedbench.report.terminal import make_console, print_table

    rows = []
    for run, state in zip(planned.runs, planned.states, strict=True):
        status: str = state.status
        if status == "running":
            status = f"at round {state.rounds_done}" if state.rounds_done else "to do"
        labels = [label for _, label in run.listing.labels]
        rows.append([run.listing.run_id, *labels, str(run.seed), status])
    header = ["run", "dataset", "partition", "architecture", "algorithm", "seed", "status"]
    print_table(make_console(), planned.summary(), header, rows)


@contextmanager
def _plain_messages(interrupted: str = "nothing was changed") -> Iterator[None]:
    """Bad input, warnings and Ctrl-C as one line each, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows log has no ∞
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"warning: {message}", err=True)
        try:
            yield
        except InputError as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(BAD_INPUT) from None
        except KeyboardInterrupt:
            typer.echo(f"interrupted: {interrupted}", err=True)
            raise typer.Exit(INTERRUPTED) from None
