"""What a site keeps of the test sample, so that it gives the same intervals without predictions.

It keeps only rounded margins of whole cells, pairs and clients. No number is about one patient.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedbench.metrics.catalog import ACCURACY, BUILT_IN, PER_CLASS, Metric, find_metric
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.guessing import can_guess_own_class
from fedbench.statistics.joining import Joining, client_facts, metric_of_clients, own_data_metric
from fedbench.statistics.samples import FEW, cell_digest, lead_margins, sample_unit, score_margins
from fedbench.store.arrays import StoredPredictions
from fedbench.store.runs import StoredRun
from fedbench.store.samples import MetricSamples, SiteSamples, TableMargins

MAX_CLASSES = 4  # Each class costs two passes over all the predictions, for each client.


def sampled_metrics(runs: Sequence[StoredRun], named: Sequence[Metric]) -> list[Metric]:
    """Return the metrics that get intervals. The study's spec or command has `named` some."""
    metrics = [*BUILT_IN.values(), *named]
    metrics += dict.fromkeys(metric for run in runs for metric in run.record.task_facts.metrics)
    for classes, site in dict.fromkeys((tuple(run.record.classes), run.samples) for run in runs):
        for family, name in itertools.product(PER_CLASS, filter(str.strip, classes)):
            metric = find_metric(f"{family}:{name}")
            if len(classes) <= MAX_CLASSES or (site and site.has(metric)):
                metrics.append(metric)
    return metrics


def add_computed_scores(run: StoredRun, metrics: Sequence[Metric]) -> None:
    """Put into the run's state the scores that a folder computes from its predictions."""
    state = run.state
    for metric in metrics:
        column = metric.for_classes(run.record.classes).column
        is_missing = metric.operating_point and column not in state.curve
        if is_missing and not math.isnan(run.score(metric)):
            state.curve[column] = run.curve(metric)
        if metric.class_name and state.client_scores and column not in state.client_scores:
            scores = run.client_scores(metric).tolist()
            if scores:
                state.client_scores[column] = list(map(_known, scores))


def published_samples(
    tables: Sequence[Sequence[CellResult]], metrics: Sequence[Metric]
) -> dict[str, bytes]:
    """Return the site's files for these metrics and their clients, by name.

    A score that the runs lack gets no margin. So once privacy has removed some, call this again on
    the runs that `with_samples` returns.
    """
    wanted = [*metrics, *map(metric_of_clients, metrics)]
    wanted += filter(None, list(map(own_data_metric, wanted)))
    runs = [run for table in tables for cell in table for run in cell.runs]
    files = {}
    for name, metric in {SiteSamples.file_name(metric): metric for metric in wanted}.items():
        samples = MetricSamples()
        if metric == ACCURACY:
            samples.few_test_images = with_few_test_images(runs)
        for table in _in_fixed_order(tables, metric):
            _add_table(samples, table)
            if metric == ACCURACY:
                _add_clients_that_may_guess(samples, table)
            if metric == metric_of_clients(metric):
                _add_joining(samples, table)
        if samples != MetricSamples():
            files[name] = samples.model_dump_json().encode()
    return files


def knows_test_sample(run: StoredRun) -> bool:
    """Tell whether the run has predictions, or what a site kept of them."""
    return bool(run.samples or (run.folder and run.folder.predictions_file.is_file()))


def with_samples(runs: Sequence[StoredRun], files: Mapping[str, bytes]) -> list[StoredRun]:
    """Return the runs as a reader of a site with these files would get them."""
    samples = SiteSamples(files) if files else None
    return [replace(run, samples=samples) for run in runs]


def with_few_test_images(runs: Sequence[StoredRun]) -> list[str]:
    """Return the lasting ids of the runs that show the scores of a client with few of a class."""
    sites = dict.fromkeys(run.samples for run in runs)
    listed = {name for site in sites if site for name in site.of(ACCURACY).few_test_images}
    has_few: dict[tuple[str, str], bool] = {}
    ids = []
    for run in runs:
        record = run.record
        partition = (record.settings.dataset.digest, record.settings.partition.digest)
        if run.folder and partition not in has_few:
            predictions = run.folder.predictions(run.state)
            if predictions:
                has_few[partition] = _has_few_of_a_class(predictions, record.task.has_accuracy)
        is_done_and_exact = run.state.status == "done" and not record.is_rounded
        if is_done_and_exact and (has_few.get(partition) or record.lasting_id in listed):
            ids.append(record.lasting_id)
    return sorted(ids)


def _has_few_of_a_class(predictions: StoredPredictions, has_classes: bool) -> bool:
    """The images that no client owns count as one client's, since subtraction gives them."""
    owners = predictions.test_owners
    if (owners < 0).all():
        return False
    if not has_classes:
        return bool(np.unique(owners, return_counts=True)[1].min() <= FEW)
    for labels in predictions.labels.reshape(len(owners), -1).T:
        _, counts = np.unique(np.stack([owners, labels]), axis=1, return_counts=True)
        if counts.min() <= FEW:
            return True
    return False


def _in_fixed_order(
    tables: Sequence[Sequence[CellResult]], metric: Metric
) -> list[list[CellResult]]:
    ordered = []
    for table in tables:
        if metric.of_each_client and not _shows_own_data(table):
            continue
        cells = [cell.by(metric) for cell in table]
        scored = sorted((cell for cell in cells if cell.scores), key=cell_digest)
        if scored:
            ordered.append(scored)
    return sorted(ordered, key=lambda cells: cell_digest(cells[0]))


def _shows_own_data(table: Sequence[CellResult]) -> bool:
    """An exact mean over the clients could give away the counts that a site has rounded."""
    if any(run.record.is_rounded for cell in table for run in cell.runs):
        return False
    return any(cell.record.has_private_models for cell in table)


def _add_table(samples: MetricSamples, table: Sequence[CellResult]) -> None:
    known = {}
    for cell in table:
        if cell.metric.of_each_client:
            scored = {run.repeat for run in cell.scored}
            for run in _by_id(cell):
                if run.repeat in scored:
                    samples.own_data_scores[run.record.lasting_id] = cell.run_scores[run.repeat]
        margins = score_margins(cell)
        if margins is not None:
            known[cell] = margins
    if not known:
        return

    cells = list(known)
    leads = []
    for place, row in enumerate(lead_margins(cells)):
        leads.append(list(map(_known, row[: place + 1].tolist())))
    names = list(map(cell_digest, cells))
    samples.tables.append(TableMargins(cells=names, scores=list(known.values()), leads=leads))
    for cell in cells:
        if sample_unit(cell) == "groups":
            samples.grouped.append(cell_digest(cell))


def _add_joining(samples: MetricSamples, table: Sequence[CellResult]) -> None:
    for alone in table:
        if not alone.trains_alone or alone.is_pooled:
            continue
        # A site has no other scores of clients than those in the runs' states.
        if not any(len(run.listed_client_scores(alone.metric)) for run in alone.done):
            continue
        joining = Joining(alone)
        pairs = len(samples.joining)
        for federated in table:
            margins = [] if federated is alone else joining.margins(federated)
            if any(margin is not None for margin in margins):
                samples.joining[joining.key(federated)] = margins
        if len(samples.joining) > pairs:
            for run in _by_id(alone):
                samples.clients[run.record.lasting_id] = client_facts(run, alone.metric)


def _add_clients_that_may_guess(samples: MetricSamples, table: Sequence[CellResult]) -> None:
    """A reader needs their test counts to score each client's guess of its own class."""
    for cell in table:
        for run in _by_id(cell):
            if can_guess_own_class(run.record):
                facts = client_facts(run, ACCURACY)
                if facts.test_images is not None:
                    samples.clients[run.record.lasting_id] = facts


def _by_id(cell: CellResult) -> list[StoredRun]:
    return sorted(cell.done, key=lambda run: run.record.lasting_id)


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value
