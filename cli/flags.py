"""Flags made from a spec's fields. The spec does all checking, so the command and Python give the same errors."""

import inspect
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from ..shared.errors import InputError
from ..shared.options import Options, RunOptions, flag

_PAIR = "KEY=VALUE"


def signature(
    spec: type[Options], panels: dict[str, str], first: Sequence[inspect.Parameter] = (), skip: Collection[str] = ()
) -> inspect.Signature:
    """The spec's own fields, then the common ones and --json. `panels` titles the help from a field onward."""
    names = sorted((n for n in spec.model_fields if n not in skip), key=lambda name: name in RunOptions.model_fields)
    parameters, panel = list(first), "Options"
    for name in names:
        panel = "Run" if name in RunOptions.model_fields else panels.get(name, panel)
        parameters.append(_parameter(name, spec.model_fields[name], panel))
    as_json = typer.Option(False, "--json", help="Print the summary as JSON, and nothing else.", rich_help_panel="Run")
    return inspect.Signature([*parameters, _keyword("as_json", bool, as_json)])


def overrides(spec: type[Options], shown: Collection[str]) -> list[inspect.Parameter]:
    """A run's flags on a study. Most are left out of the help, and their defaults are the study file's."""
    parameters = []
    for name, field in spec.model_fields.items():
        if name not in RunOptions.model_fields:
            parameters.append(parameter := _parameter(name, field, "Overrides; any flag of a run works here"))
            parameter.default.hidden = name not in shown
            parameter.default.help = parameter.default.help.partition(" Default: ")[0]
    return parameters


def argument(name: str, text: str) -> inspect.Parameter:
    return _keyword(name, str, typer.Argument(help=text))


def switch(name: str, text: str) -> inspect.Parameter:
    return _keyword(name, bool, typer.Option(False, flag(name), help=text))


def given(values: dict[str, Any], signature: inspect.Signature) -> dict[str, Any]:
    """The spec's input, with each repeated KEY=VALUE flag as a dictionary."""
    pairs = {name for name, parameter in signature.parameters.items() if parameter.default.metavar == _PAIR}
    if isinstance(tables := values.get("dataset"), list) and len(tables) == 1:
        values = values | {"dataset": tables[0]}
    return {name: _pairs(name, value) if name in pairs and value else value for name, value in values.items()}


def _parameter(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    kind, flags, text = field.annotation, flag(name), field.description or ""
    annotation: Any = str | None
    metavar: str | None = _metavar(kind)
    if kind is bool:
        annotation, flags, metavar = bool | None, f"{flags}/--no-{name}" if field.default else flags, None
    elif get_origin(kind) is dict:
        annotation, metavar = list[str] | None, _PAIR
    elif get_origin(kind) is list or tuple[str, ...] in get_args(kind):
        annotation, metavar = list[str] | None, "TEXT"
    elif get_origin(kind) is Literal:
        metavar, text = "NAME", f"{text} One of {', '.join(get_args(kind))}."
    if not field.is_required() and not field.default_factory and field.default is not None and kind is not bool:
        text += f" Default: {field.default}."
    option = typer.Option(None, flags, help=text, metavar=metavar, show_default=False, rich_help_panel=panel)
    return _keyword(name, annotation, option)


def _metavar(kind: Any) -> str:
    first = (get_args(kind) or (kind,))[0]
    names: dict[Callable[..., Any], str] = {int: "N", float: "X", Path: "DIR"}
    return names.get((get_args(first) or (first,))[0], "TEXT")


def _keyword(name: str, annotation: Any, option: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=annotation)


def _pairs(name: str, items: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        key, equals, value = (part.strip() for part in item.partition("="))
        if not equals:
            raise InputError(f'{flag(name)} takes KEY=VALUE, not "{item}".')
        if key in pairs:
            raise InputError(f'{flag(name)} has "{key}" twice. Give it once.')
        pairs[key] = value
    return pairs
