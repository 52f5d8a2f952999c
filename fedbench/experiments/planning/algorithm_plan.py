"""What an algorithm makes of a model: what is sent, what clients keep, and whether it may run."""

from dataclasses import dataclass

from torch import nn

from fedbench.hooks.algorithm import Algorithm, own_hooks
from fedbench.hooks.server import Setting
from fedbench.hooks.state import size_of
from fedbench.models.classifier import head_names
from fedbench.models.state_dicts import names_in, sent_tensors
from fedbench.spec.recipe import Train
from fedbench.utils.errors import InputError

# With any of these, more may be sent than the weights, or less.
_MESSAGE_HOOKS = {"arrange", "encode", "select_clients"}


@dataclass(frozen=True)
class AlgorithmPlan:
    frozen: tuple[str, ...]
    has_local: bool
    is_personalised: bool
    parameters_sent: int
    sends_plain_weights: bool
    kept_values: int  # Each client keeps this many in its extras.
    private_models: int
    note: str


def plan_algorithm(
    algorithm: Algorithm,
    model: nn.Module,
    frozen: tuple[str, ...],
    clients: int,
    train: Train,
    is_multi_label: bool,
) -> AlgorithmPlan:
    hooks, extras = frozenset(own_hooks(algorithm)), algorithm.extras().values()
    local = set(names_in(model, algorithm.local_tensors(model))).difference(frozen)
    sent = sent_tensors(model, [*local, *frozen])
    cohort_size = train.clients_per_round or clients
    setting = Setting(
        model,
        sent,
        clients,
        cohort_size,
        hooks,
        train.model_dump(),
        lambda: head_names(model),
        is_multi_label,
    )
    note = algorithm.check_setting(setting)
    trained = sum(each.numel() for each in model.parameters() if each.requires_grad)
    sizes = [(extra.scope, size_of(extra, model, trained)) for extra in extras]
    scopes = [scope for scope, _ in sizes]
    if hooks & {"encode", "aggregate"} and not (sent or "upload" in scopes):
        raise InputError("has clients that send nothing to encode or aggregate; keep one part")
    return AlgorithmPlan(
        frozen=frozen,
        has_local=bool(local),
        is_personalised="personalise" in hooks,
        parameters_sent=sum(each.numel() for each in sent.values() if each.requires_grad),
        sends_plain_weights=not (hooks & _MESSAGE_HOOKS or {"upload", "broadcast"} & set(scopes)),
        kept_values=sum(size for scope, size in sizes if scope in ("client", "model")),
        private_models=scopes.count("model"),
        note=str(note or ""),
    )
