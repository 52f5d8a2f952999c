"""An attack: a frozen record of its options, with hooks whose defaults are an honest client."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator
from torch import Tensor

from fedbench.metrics.predictions import Integers, Mask
from fedbench.tasks.task import Task
from fedbench.utils.errors import InputError, unknown


@dataclass(frozen=True)
class AttackSetting:
    """The run that an attack is made on, as its hooks see it.

    Attributes:
        classes: The name of each class.
        clients: How many clients the partition has.
        attackers: How many of them attack.
        cohort_size: How many clients train in a round.
        is_asynchronous: Whether clients leave one by one. An attacker then mostly forges alone.
        input_form: What an example is: "images", "arrays" (as in a table) or "text".
        train: The recipe, which has the keys of the spec's `train`.
    """

    classes: Sequence[str]
    clients: int
    attackers: int
    cohort_size: int
    is_asynchronous: bool
    input_form: str
    train: Mapping[str, Any]
    _task: Task
    _sends_updates: bool = True

    def require_updates(self) -> None:
        """Refuse an algorithm that an attack cannot reach by forging updates.

        Raises:
            InputError: Its clients send something else in place of an update.
        """
        if not self._sends_updates:
            raise InputError(
                "forges updates, and this algorithm's clients send none, so it would only seem "
                "robust; exclude this pair, or use an attack on the data, such as label-flip"
            )

    def require_single_labels(self) -> None:
        """Refuse data in which an example does not have exactly one class.

        Raises:
            InputError: An example has several classes, a mask or a number.
        """
        self._task.require_single_labels("this attack")

    def class_number(self, name: str | int) -> int:
        """Find a class by its name, or else by its number from 0.

        Args:
            name: What the spec wrote.

        Returns:
            The number that labels use for it.

        Raises:
            InputError: The data has no such class.
        """
        if str(name) in self.classes:
            return list(self.classes).index(str(name))
        if isinstance(name, int) and 0 <= name < len(self.classes):
            return name
        raise InputError(unknown("class", str(name), self.classes))


@dataclass(frozen=True)
class Coalition:
    """The attackers that take part in one round, as `Attack.forge` sees them.

    Attributes:
        updates: A row for each attacker, with the update that it would send if it were honest.
        uploads: The algorithm's other uploads by name, also with a row for each attacker.
        received: A row for each attacker, with the weights that it trained from.
        clients: The attackers' numbers, from 0, in the order of the rows.
        cohort_size: How many clients take part in the round, with the attackers.
        round: The round, counted from 1.
        split: A function that cuts one row into views, one for each parameter.
        honest_updates: `honest_updates()` has a row for each other client of the round, as the
            server gets it. There may be none. A real attacker could not see these.
            Calling it keeps the whole round in memory. An asynchronous run has no such rows.
    """

    updates: Tensor
    uploads: Mapping[str, Tensor]
    received: Tensor
    clients: Sequence[int]
    cohort_size: int
    round: int
    split: Callable[[Tensor], tuple[Tensor, ...]]
    honest_updates: Callable[[], Tensor]


class Attack:
    """The base class of attacks. Override the hooks in which an attacker is not honest.

    Annotated class attributes are the options. Every attack also has `share`, the share of the
    clients that attack. An attack keeps no state between calls.

    Example:
        @fedbench.attack("free-rider")
        class FreeRider(fedbench.Attack):
            def forge(self, coalition):
                return torch.zeros_like(coalition.updates)
    """

    def check_setting(self, setting: AttackSetting) -> str | None:
        """Refuse data or a federation before training, by raising `fedbench.InputError`.

        Args:
            setting: The classes, the inputs and the number of clients.

        Returns:
            None, or a sentence that leaderboards should show.
        """
        return None

    def poison(
        self, labels: Integers, rng: Generator, setting: AttackSetting
    ) -> Integers | tuple[Integers, Mask]:
        """Spoil one attacker's training examples. It is called before the first round.

        Args:
            labels: A NumPy array with a copy of the attacker's labels.
            rng: A generator that follows the run's seed and the client.
            setting: The classes, the inputs and the number of clients.

        Returns:
            The labels to train on. An attack with a `trigger` returns a pair: the labels, and a
            boolean array that is True for each example that gets the trigger.
        """
        return labels

    def trigger(self, inputs: Tensor, setting: AttackSetting) -> Tensor:
        """Mark poisoned training examples, and the test examples that measure `attack_success`.

        Args:
            inputs: A copy of a batch as the model gets it: augmented, resized and normalised.
            setting: The classes, the inputs and the number of clients.

        Returns:
            The marked batch. Each example's mark must depend on that example alone, and not on
            random numbers.
        """
        return inputs

    def goal(self, labels: Integers, setting: AttackSetting) -> Integers:
        """Say which answers the attackers want, so that `attack_success` is measured.

        It is the share of test examples, with the trigger, that get the wanted answer. An example
        whose wanted answer is its true label does not count.

        Args:
            labels: A NumPy array with a copy of the test labels.
            setting: The classes, the inputs and the number of clients.

        Returns:
            The wanted class for each test example.
        """
        return labels

    def forge(self, coalition: Coalition) -> Tensor | Mapping[str, Tensor]:
        """Choose what the attackers send. It is called in each round that has an attacker.

        It acts after the algorithm's `adjust_update`, and before its `encode`. Torch's and
        NumPy's random numbers follow the run's seed. To be honest in a round, return
        `coalition.updates`.

        Args:
            coalition: The round's attackers, after their training.

        Returns:
            An update for each attacker, or one vector that all send. To forge uploads too, return
            parts by name, where the update's is "update". Any other part stays honest.
        """
        return coalition.updates


ATTACK_HOOK_NAMES = tuple(name for name in vars(Attack) if not name.startswith("_"))


def attack_hooks(attack_class: Any) -> set[str]:
    """Return the names of the hooks that this class overrides."""
    overridden = set()
    for name in ATTACK_HOOK_NAMES:
        default = getattr(Attack, name)
        if getattr(attack_class, name, default) is not default:
            overridden.add(name)
    return overridden
