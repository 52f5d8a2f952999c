import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

import fedbench
from fedbench.data import partitions


def labelled(labels, clients=None):
    pixels = np.zeros((len(labels), 1, 1), np.uint8)
    return fedbench.Dataset(pixels, labels, pixels[:1], [0], clients)


def rng(seed=0):
    return np.random.default_rng(seed)


def assert_valid(clients, data, count):
    assert len(clients) == count
    assert all(map(len, clients))
    assert sorted(np.concatenate(clients)) == list(range(len(data.y_train)))


BALANCED = labelled(rng(1).permutation(np.arange(50_000) % 10))
class_sizes = st.lists(st.integers(2, 30), min_size=10, max_size=10)


@given(class_sizes, st.integers(1, 20), st.floats(1e-3, 1e3), st.integers(0, 99))
def test_partitions_are_disjoint_complete_and_leave_no_client_empty(sizes, count, alpha, seed):
    data = labelled(rng(seed).permutation(np.repeat(np.arange(10), sizes)))
    assert_valid(partitions.iid(data, rng(seed), count), data, count)
    assert_valid(partitions.dirichlet(data, rng(seed), count, alpha), data, count)
    for split in (partitions.split_1, partitions.split_2, partitions.split_3):
        assert_valid(split(data, rng(seed)), data, 5)


@pytest.mark.parametrize(
    ("split", "classes", "ks"),
    [
        (partitions.split_1, ["0123456789"] * 5, 0),
        (partitions.split_2, ["45", "0123", "2367", "6789", "0189"], 0.65),
        (partitions.split_3, ["01", "23", "45", "67", "89"], 1),
    ],
)
def test_the_papers_splits(split, classes, ks):
    clients = split(BALANCED, rng())
    assert [len(client) for client in clients] == [10_000] * 5
    assert ["".join(map(str, np.unique(BALANCED.y_train[c]))) for c in clients] == classes
    assert partitions.mean_ks(BALANCED.y_train, clients) == pytest.approx(ks, abs=0.02)


def test_ks_is_scipys_over_all_pairs():
    labels, clients = BALANCED.y_train, partitions.dirichlet(BALANCED, rng(), 6, 0.3)
    pairs = itertools.combinations(clients, 2)
    expected = np.mean([ks_2samp(labels[a], labels[b], method="asymp").statistic for a, b in pairs])
    assert partitions.mean_ks(labels, clients) == pytest.approx(expected)


def test_dirichlet_shares_have_the_variance_of_their_alpha():
    data = labelled(np.arange(400_000) % 400)
    clients = partitions.dirichlet(data, rng(), 4, 0.5)
    shares = np.array([np.bincount(data.y_train[c], minlength=400) for c in clients]) / 1000
    assert shares.var() == pytest.approx(0.25 * 0.75 / (4 * 0.5 + 1), rel=0.1)


def test_dirichlet_ends_with_many_clients_and_a_low_alpha():
    assert_valid(partitions.dirichlet(BALANCED, rng(), 1000, 0.1), BALANCED, 1000)


def test_natural_clients_may_have_names():
    data = labelled([0, 1, 0, 1], ["oslo", "bergen", "oslo", "oslo"])
    assert [list(client) for client in partitions.natural(data)] == [[1], [0, 2, 3]]


@pytest.mark.parametrize(
    ("divide", "message"),
    [
        (partitions.natural, "no natural partition"),
        (lambda data: partitions.split_3(data, rng()), "need 10 classes, and this dataset has 2"),
        (lambda data: partitions.iid(data, rng(), 5), "4 training images cannot give 5 clients"),
        (lambda data: partitions.dirichlet(data, rng(), 5), "use fewer clients"),
    ],
)
def test_impossible_partitions_say_why(divide, message):
    with pytest.raises(fedbench.InputError, match=message):
        divide(labelled([0, 1, 0, 1]))
