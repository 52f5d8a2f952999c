"""The command line.

Each command reads its flags, and calls the package that does the work. It imports that package
only then, so that `--help` is quick. `_plain_messages` turns each usual way of failing into one
line and an exit code.
"""

import gc
import io
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fedbench.utils.errors import InputError, unknown
from fedbench.version import __version__

# These are the exit codes.
CRASHED = 1
BAD_INPUT = 2
INTERRUPTED = 130
TERMINATED = 143

# Several commands share each of these arguments and options.
SpecName = Annotated[str, typer.Argument(help="A spec file, or the name of a study.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key: train.rounds=5, size=nano."),
]
Out = Annotated[Path | None, typer.Option(help="Where runs are kept.", show_default="runs/NAME")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
Workers = Annotated[
    int | None,
    typer.Option(
        help="Runs or clients at once; 0 trains in this process.",
        show_default="one a core, or by GPU",
    ),
]
RunsPerGpu = Annotated[int, typer.Option(help="Runs at once on each GPU.")]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Train on a Ray cluster: HOST:PORT, auto or local."),
]
Fast = Annotated[
    str,
    typer.Option(
        help="auto, none, all, or any of features, aligned, small-maps, channels-last, batched, "
        "compile and graph, with commas."
    ),
]
Target = Annotated[
    float | None, typer.Option(help="The metric's target, such as 0.9.", show_default="the spec's")
]
MetricName = Annotated[
    str | None,
    typer.Option("--metric", help="Such as auroc or sensitivity:CLASS.", show_default="the spec's"),
]
SweepFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The --out folder of a sweep.")]
Plugins = Annotated[list[Path] | None, typer.Option("--plugin", help="A file with more entries.")]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fedbench {__version__}")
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
    spec: SpecName = "demo",
    out: Out = None,
    device: Device = "auto",
    workers: Workers = None,
    fast: Fast = "auto",
    runs_per_gpu: RunsPerGpu = 1,
    ray: Ray = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Train only one of N parts of the runs.")
    ] = None,
    assignments: Assignments = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and estimate what they cost.")
    ] = False,
    track: Annotated[
        str, typer.Option(help="Log each round to any of tensorboard,mlflow,wandb.")
    ] = "",
) -> None:
    """Tune if the spec asks, train the runs that are missing, then print the leaderboards."""
    from fedbench.experiments.workers import make_pool
    from fedbench.report.document import document
    from fedbench.report.terminal import make_console, print_document
    from fedbench.spec.source import read_spec
    from fedbench.store.folders import looks_finished

    with _plain_messages(interrupted="the same command resumes from the last checkpoints"):
        source = read_spec(spec, assignments or ())
        console = make_console()
        if dry_run and ray:
            raise InputError("times this machine alone; leave out --ray", "--dry-run")
        may_idle = looks_finished(out, source.name)
        pool = make_pool(device, workers, runs_per_gpu, ray, may_idle=may_idle)
        with nullcontext() if dry_run else pool:
            # The import is late, so that torch loads here and in the first worker at once.
            with _loading_torch():
                from fedbench.experiments.sweep import Sweep

            planned = Sweep(source, out, pool, fast, shard=shard, dry=dry_run, track=track)
            if dry_run:
                from fedbench.experiments.dry_run import print_preview

                print_preview(console, planned)
                return
            runs = planned.run(console).runs
        print_document(console, document(planned.report), planned.report.sweep_record.question)
        console.print(
            f"These and more tables are in {planned.folder.path / 'leaderboard.md'} and .csv",
            soft_wrap=True,
        )
        if source.spec.figures:
            console.print("The spec's figures are beside them.")
    if runs.empty:  # A shard may have no run.
        return
    crashed = runs.run_id[~runs.status.isin(["done", "diverged"])].tolist()
    for run_id in crashed:
        typer.echo(f"failed: see {planned.folder.run(run_id).error_file}", err=True)
    if crashed or (planned.tuner and planned.tuner.crashes):
        raise typer.Exit(CRASHED)


@app.command()
def tune(
    spec: SpecName,
    trials: Annotated[
        int | None,
        typer.Option(help="For each entry, with those already done.", show_default="tune.trials"),
    ] = None,
    out: Out = None,
    storage: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A database for the studies.", show_default="a journal"),
    ] = None,
    device: Device = "auto",
    workers: Workers = None,
    fast: Fast = "auto",
    runs_per_gpu: RunsPerGpu = 1,
    ray: Ray = None,
    assignments: Assignments = None,
) -> None:
    """Give every entry the same Optuna budget on validation images, and write tuned.yaml."""
    from fedbench.experiments.workers import make_pool
    from fedbench.spec.source import read_spec

    with _plain_messages(interrupted="the same command resumes from the last checkpoints"):
        source = read_spec(spec, assignments or ())
        with make_pool(device, workers, runs_per_gpu, ray) as pool:
            from fedbench.experiments.tuning.tune import tune_to_file

            tuned = tune_to_file(source, trials, out, pool, fast, storage)
    if tuned.crashes:
        raise typer.Exit(CRASHED)


@app.command()
def leaderboard(
    folder: SweepFolder,
    target: Target = None,
    metric: MetricName = None,
    bandwidth: Annotated[
        float | None, typer.Option(help="A client's Mbit/s, for the time to the target.")
    ] = None,
    format_name: Annotated[
        str, typer.Option("--format", help="table, markdown, csv, json or latex.")
    ] = "table",
    tables: Annotated[
        str,
        typer.Option(
            "--table",
            help="all, or tables such as summary,joining,score,verdicts.",
            show_default="the answer",
        ),
    ] = "",
    only: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="Keep what has this label; repeat it.")
    ] = None,
    sd: Annotated[
        bool, typer.Option("--sd", help="Show each score's standard deviation over seeds.")
    ] = False,
    by: Annotated[
        str, typer.Option(metavar="ATTRIBUTE", help="Score each subgroup, as by sex or client.")
    ] = "",
) -> None:
    """Print which entry to use, what it costs, and how sure that is."""
    from fedbench.report import formats
    from fedbench.report.document import document
    from fedbench.report.latex import latex
    from fedbench.report.leaderboards import build_report, narrowed
    from fedbench.report.terminal import make_console, print_document
    from fedbench.store.folders import OutputFolder

    with _plain_messages():
        format_name = _check_format(format_name, ["table", "markdown", "csv", "json", "latex"])
        if tables and by:
            raise InputError("gives a table of its own, so leave out --table", "--by")
        if (tables or by) and format_name in ("csv", "json"):
            problem = f"{format_name} has entries, not tables; choose another format"
            raise InputError(problem, "--by" if by else "--table")
        report = build_report(OutputFolder(folder.expanduser()), target, metric, bandwidth)
        report.sweep_record.shows_sd = sd
        report = replace(narrowed(report, only or ()), by=by.strip())
        names = tables.split(",")
        if format_name == "table":
            console = make_console()
            print_document(console, document(report, names), report.sweep_record.question)
            if not (tables or by):
                console.print(
                    "\nFor more, add --table all, or --table summary, joining or verdicts."
                )
        elif format_name == "markdown":
            _print_as_utf8(formats.markdown(report, document(report, names)))
        elif format_name == "latex":
            _print_as_utf8(latex(report, names))
        elif format_name == "csv":
            _print_as_utf8(formats.as_csv(report))
        else:
            _print_as_utf8(formats.as_json(report))


@app.command()
def compare(
    folder: SweepFolder,
    baseline: Annotated[str, typer.Option(help="An algorithm, an architecture, or 'A + B'.")],
    metric: MetricName = None,
    margin: Annotated[float, typer.Option(help="Leads within this are equivalent.")] = 0.01,
    target: Target = None,
    format_name: Annotated[str, typer.Option("--format", help="table or json.")] = "table",
) -> None:
    """Print each entry's lead over a baseline, and whether it is better, worse or equivalent."""
    from fedbench.report.comparison import build_comparison
    from fedbench.report.formats import json_text
    from fedbench.report.terminal import make_console, print_document
    from fedbench.store.folders import OutputFolder

    with _plain_messages():
        format_name = _check_format(format_name, ["table", "json"])
        output = OutputFolder(folder.expanduser())
        comparison = build_comparison(output, baseline, metric, margin, target)
        if format_name == "table":
            print_document(make_console(), comparison.document())
        else:
            content = {
                "baseline": comparison.baseline,
                "metric": comparison.metric,
                "margin": margin,
                "entries": list(comparison.records()),
            }
            _print_as_utf8(json_text(content))


@app.command()
def publish(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Sweeps' folders.")],
    site: Annotated[Path, typer.Option(help="The folder to write.")],
    target: Target = None,
    metric: MetricName = None,
    name: Annotated[str | None, typer.Option(help="A title.", show_default="the sweeps'")] = None,
    disclose: Annotated[
        str,
        typer.Option(
            help="all, or any of client-names,small-counts,examples,options.", show_default="none"
        ),
    ] = "",
    separate: Annotated[
        bool, typer.Option("--separate", help="Make each folder a study of its own, with an index.")
    ] = False,
) -> None:
    """Write a static site: tables, figures, and records that anyone can rebuild them from."""
    from fedbench.report.publishing.publish import publish

    with _plain_messages(interrupted="the same command finishes the site"):
        paths = [folder.expanduser() for folder in folders]
        lines = publish(paths, site.expanduser(), target, name, metric, disclose, separate=separate)
        for line in lines:
            typer.echo(line)
        typer.echo(f"Written to {site / 'index.html'}")


@app.command()
def export(
    folder: SweepFolder,
    run_id: Annotated[str, typer.Argument(help="As `sweep --dry-run` and Results.runs show it.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    client: Annotated[str | None, typer.Option(help="A client's name, for its own model.")] = None,
    onnx: Annotated[
        bool, typer.Option("--onnx", help="Write ONNX even if timm or transformers has the model.")
    ] = False,
    plugins: Plugins = None,
) -> None:
    """Write a run's model, classes and preprocessing to a folder that needs no fedbench."""
    from fedbench.tools.export.command import export

    with _plain_messages():
        out = out.expanduser()
        library = export(folder.expanduser(), run_id, out, client, onnx, plugins or ())
        typer.echo(f"Written to {out}, for {library}. Run its predict.py on new inputs.")


@app.command()
def crosscheck(
    spec: SpecName,
    tolerance: Annotated[float, typer.Option(min=0, help="For any one weight.")] = 1e-5,
    assignments: Assignments = None,
) -> None:
    """Train each run here and in FedML's simulator, and compare their weights."""
    from fedbench.report.terminal import make_console
    from fedbench.spec.source import read_spec
    from fedbench.tools.crosscheck import crosscheck

    with _plain_messages():
        source = read_spec(spec, assignments or ())
        weights_agree = crosscheck(source, tolerance, make_console())
    if not weights_agree:
        raise typer.Exit(CRASHED)


@app.command()
def inspect(
    name: Annotated[str, typer.Argument(help="An architecture, a dataset, a study or a spec.")],
    assignments: Assignments = None,
    classes: Annotated[
        int | None, typer.Option(min=2, max=100_000, show_default="the data's, or 10")
    ] = None,
    image_size: Annotated[
        int | None, typer.Option(min=1, max=4096, show_default="the architecture's")
    ] = None,
    seed: Annotated[int | None, typer.Option(show_default="the spec's first, or 0")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the partitions in a .png, .svg or .pdf file.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the partition's counts.")] = None,
    export: Annotated[
        Path | None, typer.Option(help="Write the partition, for partition: {name: file}.")
    ] = None,
    plugins: Plugins = None,
    sheet: Annotated[
        Path | None, typer.Option(help="Draw images as the model sees them: .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Check a spec or dataset. Show its images by client and class, and its models' costs."""
    from fedbench.tools.inspect.command import inspect

    with _plain_messages():
        flags = {"--plot": plot, "--csv": csv, "--export": export, "--sheet": sheet}
        inspect(
            name,
            assignments or (),
            plugins or (),
            classes=classes,
            image_size=image_size,
            seed=seed,
            files={flag: file for flag, file in flags.items() if file},
        )


@app.command()
def doctor(
    device: Device = "auto",
    fast: Annotated[str, typer.Option(help="The fast paths to try, as for a sweep.")] = "all",
) -> None:
    """Check that training is right on this machine and its GPU, and time each fast path."""
    from fedbench.report.terminal import make_console
    from fedbench.tools.doctor import doctor

    with _plain_messages():
        is_well = doctor(make_console(), device, fast)
    if not is_well:
        raise typer.Exit(CRASHED)


@app.command()
def cache(
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove what was not used lately.")
    ] = False,
    days: Annotated[float, typer.Option(min=0, help="How long is lately; 0 removes all.")] = 30,
) -> None:
    """Show the cache of downloads, decoded images and features, or prune it."""
    from fedbench.report.terminal import make_console
    from fedbench.tools.cache import print_cache, prune_cache

    with _plain_messages(interrupted="the same command removes the rest"):
        console = make_console()
        if prune:
            prune_cache(console, days)
        print_cache(console)


@app.command("list")
def list_entries(plugins: Plugins = None) -> None:
    """List the architectures, algorithms, datasets, partitions, tasks and studies."""
    from fedbench.tools.inspect.tables import print_entries

    with _plain_messages():
        print_entries(plugins or ())


def _check_format(name: str, valid: Sequence[str]) -> str:
    if name.casefold() not in valid:
        raise InputError(unknown("format", name, valid), "--format")
    return name.casefold()


def _print_as_utf8(text: str) -> None:
    """Print a file's content as bytes, so that it is the same in every terminal."""
    typer.echo(text.encode(), nl=False)


@contextmanager
def _loading_torch() -> Iterator[None]:
    """Its import makes many objects that stay, so no collection needs to visit them, ever."""
    is_loaded = "torch" in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if not is_loaded:
            gc.freeze()
        gc.enable()


@contextmanager
def _plain_messages(interrupted: str = "nothing was changed") -> Iterator[None]:
    """Show bad input, a warning, a full disk or a signal as one line, without a traceback.

    `interrupted` tells the user where things stand after Ctrl-C.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log file on Windows may not be able to encode characters such as ∞.
        sys.stdout.reconfigure(errors="backslashreplace")
    # A cluster scheduler sends SIGTERM before it takes the machine away.
    previous_handler = signal.signal(signal.SIGTERM, _raise_terminated)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    except InputError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
    except OSError as error:
        from fedbench.utils.disk import is_full

        if not is_full(error):
            raise
        typer.echo(f"error: {error.strerror}", err=True)
        raise typer.Exit(CRASHED) from None
    except _Terminated:
        typer.echo(f"terminated: {interrupted}", err=True)
        raise typer.Exit(TERMINATED) from None
    except KeyboardInterrupt:
        typer.echo(f"interrupted: {interrupted}", err=True)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


class _Terminated(KeyboardInterrupt):
    """SIGTERM raises this, so the code that cleans up after Ctrl-C handles it too."""


def _raise_terminated(*_: object) -> None:
    raise _Terminated


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    typer.echo(f"warning: {message}", err=True)
