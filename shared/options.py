"""The base of every spec. Flags and Python both build a spec, so an option is declared once, as a field."""

import inspect
import os
import reprlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from .errors import InputError, suggest

Function = TypeVar("Function", bound=Callable[..., Any])


def expanded(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)


UserPath = Annotated[Path, AfterValidator(expanded)]
PATH_AS_TEXT = BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)
Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Options(BaseModel):
    """Frozen options that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def build(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, where None means the default, and report every problem at once."""
        try:
            return cls.model_validate({key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            problems = [p for p in error.errors() if p["type"] != "default_factory_not_called"]
            raise InputError("\n".join(map(cls._explain, problems))) from None

    @classmethod
    def screen(cls, values: Mapping[str, Any]) -> None:
        """Refuse those of `values` that are wrong by themselves, before the other options are known."""
        known = {name: value for name, value in values.items() if value is not None and name in cls.model_fields}
        try:
            cls.model_validate(known)
        except ValidationError as error:
            if problems := [p for p in error.errors() if p["loc"] and p["loc"][0] in known]:
                raise InputError("\n".join(map(cls._explain, problems))) from None

    @classmethod
    def typed(cls, name: str, value: Any) -> Any:
        """A flag's text as the number that it spells, if the option takes one."""
        with suppress(KeyError, ValidationError):
            kind: Any = cls.model_fields[name].annotation
            if isinstance(number := TypeAdapter(kind).validate_python(value), int | float):
                return number
        return value

    @classmethod
    def spelling(cls, name: str) -> str:
        """How a user writes the option `name`."""
        return flag(name)

    @classmethod
    def _explain(cls, problem: ErrorDetails) -> str:
        name = str(problem["loc"][0]) if problem["loc"] else ""
        given = problem["input"]
        if problem["type"] == "value_error":
            return str(problem["ctx"]["error"])
        if problem["type"] == "missing":
            return f"{cls.spelling(name)} is missing. {cls.model_fields[name].description}"
        if problem["type"] == "extra_forbidden":
            return f'Unknown option "{name}". {suggest(name, cls.model_fields)}'
        if problem["type"] == "literal_error":
            choices = get_args(cls.model_fields[name].annotation)
            return f'{cls.spelling(name)} cannot be "{given}". {suggest(str(given), choices)}'
        return f"{cls.spelling(name)} {problem['msg'].removeprefix('Input ')}, not {reprlib.repr(given)}."


class FolderOptions(Options):
    """What every command with a folder takes. An excluded field cannot change the result, and is not recorded."""

    seed: int = Field(0, ge=0, lt=2**63, description="Seed of every random choice.")
    out: UserPath | None = Field(
        None, exclude=True, description="Run folder. Default: one under runs/, named after the options."
    )
    report: bool = Field(True, exclude=True, description="Write report.html and report.md.")


class RunOptions(FolderOptions):
    """What every training command takes."""

    workers: int | None = Field(
        None, ge=1, exclude=True, description="Processes to train in; the result is the same. Default: one a core."
    )
    progress: bool = Field(True, exclude=True, description="Show progress on stderr.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def takes(spec: type[Options], skip: Collection[str] = ()) -> Callable[[Function], Function]:
    """Show the spec's fields in place of a function's `**options`, for help() and completion."""

    def decorate(function: Function) -> Function:
        fields = {name: field for name, field in spec.model_fields.items() if name not in skip}
        *parameters, _ = inspect.signature(function).parameters.values()
        for name, field in fields.items():
            default = Parameter.empty if field.is_required() else None if field.default_factory else field.default
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
        function.__dict__["__signature__"] = inspect.Signature(parameters)
        lines = [f"{name}: {field.description}" for name, field in fields.items()]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
        return function

    return decorate
