"""The base of every spec. Flags and Python both build a spec, so an option is declared once, as a field."""

import inspect
import operator
import os
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from .errors import InputError, suggest


def expanded(path: str | Path) -> Path:
    """Return the path with a leading `~` replaced by the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)


# Field types that accept more than they store: "~" in a path, a Path for text, and one text for a list.
UserPath = Annotated[Path, AfterValidator(expanded)]
PATH_AS_TEXT = BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)
Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Options(BaseModel):
    """A frozen pydantic model that refuses unknown keys, and words its errors for the user."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def build(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, where None means the default, and report every problem at once."""
        try:
            return cls.model_validate({key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            problems = [problem for problem in error.errors() if problem["type"] != "default_factory_not_called"]
            raise InputError("\n".join(map(cls._explain, problems))) from None

    @classmethod
    def screen(cls, values: Mapping[str, Any]) -> None:
        """Refuse those of `values` that are wrong by themselves, before the other options are known."""
        known = {name: value for name, value in values.items() if value is not None and name in cls.model_fields}
        try:
            cls.model_validate(known)
        except ValidationError as error:
            problems = [problem for problem in error.errors() if problem["loc"] and problem["loc"][0] in known]
            if problems:
                raise InputError("\n".join(map(cls._explain, problems))) from None

    @classmethod
    def parse_number(cls, name: str, value: Any) -> Any:
        """Convert a flag's text to a number if the option `name` takes one, and leave any other value as it is."""
        with suppress(KeyError, ValidationError):
            annotation: Any = cls.model_fields[name].annotation
            converted = TypeAdapter(annotation).validate_python(value)
            if isinstance(converted, int | float):
                return converted
        return value

    @classmethod
    def spelling(cls, name: str) -> str:
        """Return the option `name` as a user writes it, for error messages."""
        return flag(name)

    @classmethod
    def _explain(cls, problem: ErrorDetails) -> str:
        """Turn one of pydantic's errors into a sentence that names the option."""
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
    """The options of every command that writes a folder.

    A field with `exclude=True` cannot change the result, and is not recorded.
    """

    seed: int = Field(0, ge=0, lt=2**63, description="Seed of every random choice.")
    out: UserPath | None = Field(
        None, exclude=True, description="Run folder. Default: one under runs/, named after the options."
    )
    report: bool = Field(True, exclude=True, description="Write report.html and report.md.")


class RunOptions(FolderOptions):
    """The options of every command that trains."""

    workers: int | None = Field(
        None, ge=1, exclude=True, description="Processes to train in; the result is the same. Default: one per core."
    )
    progress: bool = Field(True, exclude=True, description="Show progress on stderr.")


def flag(name: str) -> str:
    """Return the command-line spelling of an option: `local_epochs` is `--local-epochs`."""
    return "--" + name.replace("_", "-")


def takes[Function: Callable[..., Any]](
    spec: type[Options], skip: Collection[str] = (), *, overrides: Sequence[type[Options]] = ()
) -> Callable[[Function], Function]:
    """Declare that a public function's `**options` are the fields of a spec.

    The fields then appear in the function's signature and docstring, for `help()` and notebooks. Editors get them
    from the package's `__init__.pyi`, which docs/make_stubs.py writes from that signature.

    Args:
        spec: The spec that the function builds from its options.
        skip: Fields of `spec` that the function does not take as keywords.
        overrides: Specs whose fields the function takes too, without their defaults, as a study does.
    """

    def decorate(function: Function) -> Function:
        keywords: dict[str, Parameter] = {}
        descriptions = []
        for name, field in spec.model_fields.items():
            if name not in skip:
                keywords[name] = _keyword(spec, name, _shown_default(field))
                descriptions.append(f"    {name}: {field.description}")
        for other in overrides:
            for name in other.model_fields:
                keywords.setdefault(name, _keyword(other, name, None))

        signature = inspect.signature(function)
        named = [parameter for parameter in signature.parameters.values() if parameter.kind != Parameter.VAR_KEYWORD]
        function.__dict__["__signature__"] = signature.replace(parameters=[*named, *keywords.values()])
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keyword Args:", *descriptions])
        return function

    return decorate


def _shown_default(field: FieldInfo) -> Any:
    if field.is_required():
        return Parameter.empty
    return None if field.default_factory else field.default


def _keyword(spec: type[Options], name: str, default: Any) -> Parameter:
    """Describe a field as a keyword parameter, annotated with what a caller may pass."""
    validators = spec.__pydantic_decorators__.field_validators.values()
    has_converter = any(name in validator.info.fields and validator.info.mode != "after" for validator in validators)
    annotation = Any if has_converter else _accepted_type(spec.model_fields[name].rebuild_annotation())
    if annotation is not Any and default is not Parameter.empty:
        annotation = annotation | None  # None asks for the default.
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _accepted_type(annotation: Any) -> Any:
    """Widen a field's type to what is accepted for it. A field that converts its input accepts anything."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        converts = any(isinstance(extra, BeforeValidator) for extra in arguments[1:])
        return Any if converts else _accepted_type(arguments[0])
    if origin in (Union, UnionType):
        members = [_accepted_type(member) for member in arguments]
        return Any if Any in members else reduce(operator.or_, members)
    if annotation is Path:
        return str | Path
    if origin is Literal or annotation in (bool, int, float, str, NoneType):
        return annotation
    return Any
