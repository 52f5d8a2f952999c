"""`fedbench tune`, which tunes without training the sweep, and writes the values to tuned.yaml."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fedbench.engine.fast.fast_paths import choose_paths
from fedbench.experiments.output import explaining_a_full_disk, first_writing
from fedbench.experiments.planning.planner import plan, planning
from fedbench.experiments.planning.tuned_values import digest_of_spec
from fedbench.experiments.progress import Progress
from fedbench.experiments.scheduler import Scheduler
from fedbench.experiments.tuning.candidates import tuning_seed
from fedbench.experiments.tuning.tuner import SPEC_FILE, TRIALS_FILE, Tuner
from fedbench.experiments.workers import make_pool
from fedbench.experiments.workers.pool import WorkerPool
from fedbench.registry.options import map_leaves, plain
from fedbench.report.terminal import make_console
from fedbench.spec.schema import MAX_TRIALS, Spec, Tune, TunedBlock
from fedbench.spec.source import SpecLike, SpecSource, read_spec
from fedbench.spec.yaml_text import write_yaml
from fedbench.store.folders import Folder, OutputFolder, output_path
from fedbench.utils.errors import InputError
from fedbench.utils.notices import inform
from fedbench.utils.validation import TypedFloat, TypedInt, match_key_case

HEADER = "# `fedbench tune` wrote this. Run it with `fedbench sweep`.\n"


class Tuned:
    """The result of `fedbench.tune`. It acts as the path of tuned.yaml, so `sweep` accepts it.

    Attributes:
        spec: The path of tuned.yaml. There is none if every trial of an entry crashed.
        trials: A row for each finished trial, with the columns `study`, `trial`, `status`,
            `is_best`, `rounds_done`, the metric (on the validation images), `rounds_to_target`,
            `bytes`, and one for each tuned hyperparameter, such as `train.lr`.
        crashes: How many trials crashed in this call.

    Example:
        tuned = fedbench.tune("demo", trials=20)
        print(tuned.trials[tuned.trials.is_best])
    """

    def __init__(self, spec: Path, trials: pd.DataFrame, crashes: int) -> None:
        self.spec = spec
        self.trials = trials
        self.crashes = crashes

    def __fspath__(self) -> str:
        if not self.spec.exists():
            raise InputError(
                f"no trial ended for an entry, so there is no {self.spec}; fix the crash"
            )
        return str(self.spec)


def tune(
    spec: SpecLike,
    trials: int | None = None,
    out: Folder | None = None,
    *,
    device: str = "auto",
    workers: int | None = None,
    fast: str | Iterable[str] = "auto",
    storage: str | None = None,
    runs_per_gpu: int = 1,
    ray: str | None = None,
) -> Tuned:
    """Tune the hyperparameters of every entry of `spec`, and write `out`/tuned.yaml.

    Trials are scored on the dataset's validation split or, if it has none, on images that are held
    out from the training images. `sweep` tunes too, if the spec has `tune: {trials: N}`.

    Args:
        spec: The path of a spec file, the name of a built-in study, or a spec as a dict.
        trials: How many finished trials each study should have, including those of earlier calls.
            The default is the spec's `tune.trials`.
        out: The folder for tuned.yaml and the trials. The default is runs/NAME, with the spec's
            name.
        device: "auto", "cpu" or "cuda". "auto" uses a GPU if there is one.
        workers: How many runs or clients train at once. 0 trains in this process. The default
            follows the number of cores or GPUs.
        fast: The fast paths to use: "auto", "none", "all", or any of "features", "aligned",
            "small-maps", "channels-last", "batched", "compile" and "graph".
        storage: The URL of a database for the Optuna studies, such as "sqlite:///studies.db". By
            default they are kept in a journal file under `out`.
        runs_per_gpu: How many runs train at once on each GPU.
        ray: The Ray cluster to train on: "HOST:PORT", "auto" or "local". By default Ray is not
            used.

    Returns:
        The path of the tuned spec, and a table of the trials. A trial that crashes raises
        nothing: it is counted in `crashes`.

    Raises:
        InputError: The spec or an argument is wrong. The spec is checked before any trial.
        OSError: The disk is full. Make room, and the same call resumes.

    Example:
        tuned = fedbench.tune("demo", trials=20, out="runs/demo")
        results = fedbench.sweep(tuned, out="runs/demo-tuned")
    """
    source = read_spec(spec)
    with make_pool(device, workers, runs_per_gpu, ray) as pool:
        return tune_to_file(source, trials, out, pool, fast, storage)


def tune_to_file(
    source: SpecSource,
    trials: int | None,
    out: Folder | None,
    pool: WorkerPool,
    fast: str | Iterable[str],
    url: str | None,
) -> Tuned:
    trials = _checked_trials(source.spec, trials)
    device = pool.choose_device()
    fast_paths = choose_paths(fast, device)
    folder = output_path(out, source.name)
    OutputFolder(folder).check_format()
    origin = _origin(source)  # The file may be edited while the trials train.
    with planning(source):
        one_seed = source.spec.model_copy(update={"seeds": [tuning_seed(source.spec)]})
    planned = plan(replace(source, spec=one_seed))
    tuner = Tuner(source, planned, trials, folder)
    tuner.refuse_files_in_the_way([SPEC_FILE, TRIALS_FILE])

    console = make_console()
    workers = pool.choose_size(max(run.train.threads for run in planned.runs))
    scheduler = Scheduler(pool, workers, device, fast_paths, Progress(console))
    with explaining_a_full_disk(folder):
        tuner.complete(scheduler, console, url=url)
        tuned = tuner.tuned_block().model_copy(update=origin)
        with first_writing(folder), tuner.folder.lock():
            if tuner.failure:  # An earlier file must not pass for this tuning's.
                tuner.ledger.set_aside(SPEC_FILE)
            else:
                tuner.ledger.write({SPEC_FILE: _tuned_spec(source, tuned, folder).encode()})
        trials_frame = tuner.report(console)
    if tuner.failure:
        inform(f"{SPEC_FILE} is not written: {tuner.failure}")
    else:
        places = f"Written to {folder / SPEC_FILE}. Every trial is in {folder / TRIALS_FILE}"
        console.print(places, soft_wrap=True)
    return Tuned(folder / SPEC_FILE, trials_frame, tuner.crashes)


def _checked_trials(spec: Spec, trials: int | None) -> int:
    if trials is None:
        trials = spec.tune.trials
    if trials is None:
        raise InputError("is needed; give --trials 20, or write tune: {trials: 20}", "trials")
    if not (isinstance(trials, int) and 1 <= trials <= MAX_TRIALS):
        problem = f"should be a whole number from 1 to {MAX_TRIALS:,}, not {trials!r}"
        raise InputError(problem, "trials")
    return trials


def _origin(source: SpecSource) -> dict[str, Any]:
    """Return the keys by which a tuned.yaml notices that the user's spec has changed."""
    if source.file is None or source.is_study:
        return {}
    path = os.path.relpath(source.file.resolve(), source.paths.folder.resolve())
    return {"source": Path(path), "source_digest": digest_of_spec(source.file)}


def _tuned_spec(source: SpecSource, tuned: TunedBlock, folder: Path) -> str:
    """Return the text of a tuned.yaml in `folder`: the spec as it was written, and `tuned`."""
    root = source.paths.folder.resolve()
    spec: dict[str, Any] = {
        "name": f"{source.name}-tuned",
        "root": os.path.relpath(root, folder.resolve()),
    }
    for key, value in match_key_case(source.raw, Spec.model_fields).items():
        # A publication's reported metrics do not apply to tuned runs.
        if key not in ("name", "root", "reported"):
            spec[key] = map_leaves(value, _as_yaml)
    if source.spec.tune.trials:  # The copy is not to be tuned again.
        spec["tune"] = match_key_case(spec["tune"], Tune.model_fields)
        del spec["tune"]["trials"]
    if source.folder.resolve() != root and source.spec.plugins:
        spec["plugins"] = [str(source.folder / plugin) for plugin in source.spec.plugins]
    entries = [entry.model_dump(mode="json", exclude_defaults=True) for entry in tuned.entries]
    block = tuned.model_dump(mode="json", exclude={"entries", "allow_changes"}, exclude_none=True)
    spec["tuned"] = block | {"entries": entries}
    return HEADER + write_yaml(spec)


def _as_yaml(value: Any) -> Any:
    """A number stays as it was typed, since `007` may be a name."""
    return value if isinstance(value, TypedInt | TypedFloat) else plain(value)
