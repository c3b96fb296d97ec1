"""Flags made from a spec's fields. The spec does all checking, so the command and Python give the same errors."""

import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from ..shared.errors import InputError
from ..shared.options import Options, RunOptions, flag

Flags = list[inspect.Parameter]
_PAIR = "KEY=VALUE"
_METAVARS: dict[Callable[..., Any], str] = {int: "N", float: "X", Path: "DIR"}


def of(spec: type[Options], panels: Mapping[str, str], skip: Collection[str] = ()) -> Flags:
    """The spec's own fields, then the common ones and --json. `panels` titles the help from a field onward."""
    names = sorted((n for n in spec.model_fields if n not in skip), key=lambda name: name in RunOptions.model_fields)
    parameters = []
    panel = "Options"
    for name in names:
        panel = "Run" if name in RunOptions.model_fields else panels.get(name, panel)
        parameters.append(_parameter(name, spec.model_fields[name], panel))
    as_json = typer.Option(False, "--json", help="Print the summary as JSON, and nothing else.", rich_help_panel=panel)
    return [*parameters, _keyword("as_json", bool, as_json)]


def overrides(spec: type[Options], shown: Collection[str]) -> Flags:
    """A run's flags on a study. Most are left out of the help, and their defaults are the study file's."""
    parameters = []
    for name, field in spec.model_fields.items():
        if name not in RunOptions.model_fields:
            parameters.append(parameter := _parameter(name, field, "Overrides; any flag of a run works here"))
            parameter.default.hidden = name not in shown
            parameter.default.help = parameter.default.help.partition(" Default: ")[0]
    return parameters


def argument(name: str, text: str, kind: Any = str, *, default: Any = ..., **more: Any) -> inspect.Parameter:
    return _keyword(name, kind, typer.Argument(default, help=text, show_default=False, **more))


def switch(name: str, text: str, panel: str) -> inspect.Parameter:
    return _keyword(name, bool, typer.Option(False, flag(name), help=text, rich_help_panel=panel))


def given(values: dict[str, Any], parameters: Flags) -> dict[str, Any]:
    """The spec's input, with each repeated KEY=VALUE flag as a dictionary, and DATA as more of --dataset."""
    pairs = {parameter.name for parameter in parameters if parameter.default.metavar == _PAIR}
    values = {name: _pairs(name, value) if name in pairs and value else value for name, value in values.items()}
    if "datasets" in values:
        tables = [*(values["dataset"] or []), *(values.pop("datasets") or [])]
        values["dataset"] = tables[0] if len(tables) == 1 else tables or None
    return values


def _parameter(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    kind = field.annotation
    flags = flag(name)
    text = field.description or ""
    first = kind if get_origin(kind) is Literal else (get_args(kind) or (kind,))[0]
    choices = get_args(first) if get_origin(first) is Literal else ()
    annotation: Any = str | None
    metavar: str | None = _METAVARS.get((get_args(first) or (first,))[0], "TEXT")
    if bool in (kind, first):
        annotation = bool | None
        flags = flags if field.default is False else f"{flags}/--no-{name}"
        metavar = None
    elif get_origin(kind) is dict:
        annotation = list[str] | None
        metavar = _PAIR
    elif get_origin(kind) is list or tuple[str, ...] in get_args(kind):
        annotation = list[str] | None
        metavar = "TEXT"
    elif choices:
        metavar = "NAME"
        text = f"{text} {'One of' if choices[1:] else 'Takes'} {', '.join(choices)}."
    elif name == "output":
        metavar = "FILE"
    if field.is_required():
        text += " Required."
    elif not field.default_factory and field.default is not None and field.default is not False:
        text += f" Default: {'on' if field.default is True else field.default}."
    option = typer.Option(None, flags, help=text, metavar=metavar, show_default=False, rich_help_panel=panel)
    if words := choices or field.examples:
        option.autocompletion = lambda: words
    return _keyword(name, annotation, option)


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
