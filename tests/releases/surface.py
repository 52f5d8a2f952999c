"""What users' programs, plug-ins and specs can rely on, as plain data."""

import dataclasses
import inspect
import re

import pydantic
import typer

import fedbench
from fedbench.cli import app
from fedbench.spec.schema import Spec

KINDS = ("architecture", "algorithm", "dataset", "partition")


def signature(function):
    """Each parameter's name, kind and default, in order."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else show(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def show(value):
    return re.sub(r" at 0x\w+", "", repr(value))


def python():
    found = {}
    for name in fedbench.__all__:
        value = getattr(fedbench, name)
        # Only fedbench makes these, so their constructors are not public.
        is_given = name in ("Batch", "Results", "Server", "Tuned", "Visit")
        found[name] = [] if is_given else signature(value)
        if not inspect.isclass(value):
            continue
        for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
            found[f"{name}.{field.name}"] = []
        for member, own in inspect.getmembers(value):
            if not member.startswith("_") and not hasattr(Exception, member):
                found[f"{name}.{member}"] = signature(own) if inspect.isfunction(own) else []
    return found


def flags():
    return {
        f"{name} {flag}": show(parameter.default)
        for name, command in typer.main.get_command(app).commands.items()
        for parameter in command.params
        for flag in parameter.opts
    }


def spec_keys(model=Spec, prefix=""):
    """With the default of each key that holds no other keys."""
    found = {}
    for name, field in model.model_fields.items():
        inner = list(_models_in(field.annotation))
        has_default = not (inner or field.is_required())
        found[prefix + name] = show(field.get_default(call_default_factory=True)) * has_default
        for each in inner:
            found |= spec_keys(each, f"{prefix}{name}.")
    return found


def _models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        yield annotation
    for argument in getattr(annotation, "__args__", ()):
        yield from _models_in(argument)


def entries(registry):
    found = {}
    for kind in KINDS:
        for name, entry in registry.names(kind).items():
            found[f"{kind} {name}"] = entry.version
            found |= {f"{kind} {name} {key}": show(value) for key, value in entry.defaults.items()}
    return found


def surface(registry):
    return {"python": python(), "flags": flags(), "keys": spec_keys(), "entries": entries(registry)}
