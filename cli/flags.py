"""Command-line flags, made from a spec's fields.

Flags are passed on as text and the spec does all checking, so the command and Python give the same errors.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from ..shared.errors import InputError
from ..shared.options import Options, RunOptions, flag

# Typer describes a flag as a function parameter whose default is a `typer.Option`.
Flags = list[inspect.Parameter]
_KEY_VALUE = "KEY=VALUE"
_METAVARS: dict[Callable[..., Any], str] = {int: "N", float: "X", Path: "DIR"}


def of(spec: type[Options], panels: Mapping[str, str], skip: Collection[str] = ()) -> Flags:
    """Make the flags of a spec: its own fields first, then those that all runs share, then --json.

    Args:
        spec: The options of the command.
        panels: The title of each panel of the help, by the name of the first field in it.
        skip: Fields that get no flag.
    """
    names = [name for name in spec.model_fields if name not in skip]
    names.sort(key=lambda name: name in RunOptions.model_fields)
    parameters = []
    panel = "Options"
    for name in names:
        panel = "Run" if name in RunOptions.model_fields else panels.get(name, panel)
        parameters.append(_field_flag(name, spec.model_fields[name], panel))
    as_json = typer.Option(False, "--json", help="Print the summary as JSON, and nothing else.", rich_help_panel=panel)
    return [*parameters, _parameter("as_json", bool, as_json)]


def overrides(spec: type[Options], shown: Collection[str]) -> Flags:
    """Make the flags with which a study overrides the options of its runs. The help lists only those in `shown`."""
    parameters = []
    for name, field in spec.model_fields.items():
        if name in RunOptions.model_fields:
            continue
        parameter = _field_flag(name, field, "Overrides; any flag of a run works here")
        option = parameter.default
        option.hidden = name not in shown
        option.help = option.help.partition(" Default: ")[0]  # The study file gives the default.
        parameters.append(parameter)
    return parameters


def argument(name: str, text: str, kind: Any = str, *, default: Any = ..., **more: Any) -> inspect.Parameter:
    """Make a positional argument, with `text` as its help."""
    return _parameter(name, kind, typer.Argument(default, help=text, show_default=False, **more))


def switch(name: str, text: str, panel: str) -> inspect.Parameter:
    """Make an on/off flag that belongs to no spec."""
    return _parameter(name, bool, typer.Option(False, flag(name), help=text, rich_help_panel=panel))


def given(values: dict[str, Any], parameters: Flags) -> dict[str, Any]:
    """Convert parsed flags to the keywords of a public function.

    Repeated KEY=VALUE flags become a dictionary, and positional DATA arguments are added to --dataset.
    """
    values = dict(values)
    for parameter in parameters:
        if parameter.default.metavar == _KEY_VALUE and values.get(parameter.name):
            values[parameter.name] = _parse_pairs(parameter.name, values[parameter.name])
    if "datasets" in values:
        sources = [*(values["dataset"] or []), *(values.pop("datasets") or [])]
        values["dataset"] = sources[0] if len(sources) == 1 else sources or None
    return values


def _field_flag(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    """Make the flag of one field. Its default is None, which asks the spec for its own default."""
    field_type = field.annotation
    main_type = field_type if get_origin(field_type) is Literal else _first_argument(field_type)
    choices = get_args(main_type) if get_origin(main_type) is Literal else ()
    spelling = flag(name)
    text = field.description or ""
    annotation: Any = str | None
    metavar: str | None = _METAVARS.get(_first_argument(main_type), "TEXT")

    if bool in (field_type, main_type):
        annotation = bool | None
        metavar = None
        if field.default is not False:
            spelling += "/" + flag(f"no_{name}")
    elif get_origin(field_type) is dict:
        annotation = list[str] | None
        metavar = _KEY_VALUE
    elif get_origin(field_type) is list or tuple[str, ...] in get_args(field_type):
        annotation = list[str] | None
        metavar = "TEXT"
    elif choices:
        metavar = "NAME"
        text += f" One of {', '.join(choices)}." if len(choices) > 1 else f" Takes {choices[0]}."
    elif name == "output":
        metavar = "FILE"

    text += _default_sentence(field)
    option = typer.Option(None, spelling, help=text, metavar=metavar, show_default=False, rich_help_panel=panel)
    completions = choices or field.examples
    if completions:
        option.autocompletion = lambda: completions
    return _parameter(name, annotation, option)


def _first_argument(annotation: Any) -> Any:
    """Return `int` for `int | None` or `Annotated[int, ...]`, and a plain type as it is."""
    arguments = get_args(annotation)
    return arguments[0] if arguments else annotation


def _default_sentence(field: FieldInfo) -> str:
    """Return the end of a flag's help. A computed default is explained in the field's own description."""
    if field.is_required():
        return " Required."
    if field.default_factory or field.default is None or field.default is False:
        return ""
    return f" Default: {'on' if field.default is True else field.default}."


def _parameter(name: str, annotation: Any, option: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=annotation)


def _parse_pairs(name: str, items: list[str]) -> dict[str, str]:
    """Parse the values of a repeated KEY=VALUE flag."""
    pairs: dict[str, str] = {}
    for item in items:
        key, equals, value = (part.strip() for part in item.partition("="))
        if not equals:
            raise InputError(f'{flag(name)} takes KEY=VALUE, not "{item}".')
        if key in pairs:
            raise InputError(f'{flag(name)} has "{key}" twice. Give it once.')
        pairs[key] = value
    return pairs
