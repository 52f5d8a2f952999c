"""The batch sizes that are worth a recorded or compiled step of their own."""

from collections import Counter
from collections.abc import Iterable

from fedbench.spec.recipe import Train

MIN_SHARE_EACH, MIN_SHARE_IN_ALL = 0.2, 0.5


def common_sizes(train: Train, client_sizes: Iterable[int]) -> list[int]:
    """Return the sizes of most forward passes, or none if the clients' batches vary too much."""
    passes = count_passes(train, client_sizes)
    # A batch of one image may change how BatchNorm works.
    sizes = [s for s, n in passes.most_common() if s > 1 and n >= MIN_SHARE_EACH * passes.total()]
    return sizes if sum(passes[size] for size in sizes) >= MIN_SHARE_IN_ALL * passes.total() else []


def count_passes(train: Train, client_sizes: Iterable[int]) -> Counter[int]:
    """Count the forward passes of each size, if every client trains once."""
    passes: Counter[int] = Counter()
    for images, clients in Counter(client_sizes).items():
        steps, per_epoch = train.steps(images), train.steps(images, 1)
        last = min(train.batch_size, images - (per_epoch - 1) * train.batch_size)
        epochs = steps // per_epoch
        for size, batches in ((train.batch_size, steps - epochs), (last, epochs)):
            whole, rest = divmod(size, train.images_at_once)
            passes[train.images_at_once] += whole * batches * clients
            if rest:
                passes[rest] += batches * clients
    return +passes
