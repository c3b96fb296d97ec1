"""What a user wrote in a class, apart from what Python, dataclasses and pydantic generate from that."""

import dataclasses
import inspect
import typing
from collections.abc import Iterator
from enum import Enum
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from .libraries import is_local

_BOOKKEEPING = {"_abc_impl", "_is_protocol", "_is_runtime_protocol", "__annotate__", "__annotate_func__"}
_NAMED_TUPLE_METHODS = {"_make", "_replace", "_asdict", "__new__"}


def class_members(cls: type) -> dict[str, Any]:
    """Return a class's own methods, attributes and fields, without generated ones, which vary between versions."""
    members = {name: member for name, member in vars(cls).items() if not _is_generated(cls, name, member)}
    if issubclass(cls, Enum):
        members |= {name: member.value for name, member in cls.__members__.items()}
        members["members"] = list(cls.__members__)
    if dataclasses.is_dataclass(cls):
        members["dataclass fields"] = [
            (field.name, [one for one in (field.default, field.default_factory) if one is not dataclasses.MISSING])
            for field in dataclasses.fields(cls)
        ]
    if issubclass(cls, BaseModel):
        members |= _pydantic_fields(cls)
    return members


def _is_generated(cls: type, name: str, member: Any) -> bool:
    """Return whether a member of a class was put there by Python or a library."""
    if name in _BOOKKEEPING or isinstance(member, GetSetDescriptorType | MemberDescriptorType):
        return True
    if issubclass(cls, tuple) and "_fields" in vars(cls) and name in {*_NAMED_TUPLE_METHODS, *vars(cls)["_fields"]}:
        return True
    if issubclass(cls, Enum) and name.startswith("_") and name.endswith("_"):
        return not _is_written_by_user(member)
    if issubclass(cls, BaseModel) and name in ("model_config", "model_post_init"):
        return not _is_written_by_user(member)
    if name.startswith("__") and name.endswith("__"):
        # `__call__ = something` is the user's choice, even where that something is a library's.
        chosen = name in ("__init__", "__call__") or _is_written_by_user(member)
        return not chosen or _is_dataclass_method(member)
    return False


def _is_written_by_user(member: Any) -> bool:
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    function = inspect.unwrap(member) if isinstance(member, FunctionType) else None
    return isinstance(function, FunctionType) and is_local(function.__globals__.get("__name__"))


def _is_dataclass_method(member: Any) -> bool:
    function = inspect.unwrap(member) if isinstance(member, FunctionType) else None
    return isinstance(function, FunctionType) and function.__code__.co_qualname.startswith("__create_fn__")


def _pydantic_fields(cls: type[BaseModel]) -> dict[str, Any]:
    """Return the defaults that pydantic moved out of the class. Those inherited from a library's class are left out."""
    members: dict[str, Any] = {}
    for name in inspect.get_annotations(cls).keys() & cls.model_fields.keys():
        field = cls.model_fields[name]
        default = [] if field.default is PydanticUndefined else [field.default]
        validators = [rule.func for rule in field.metadata if hasattr(rule, "func")]
        members[f"field {name}"] = (default, field.default_factory, validators, list(_local_classes(field.annotation)))
    for name, private in cls.__private_attributes__.items():
        inherited = any(getattr(base, "__private_attributes__", {}).get(name) is private for base in cls.__bases__)
        if not inherited:
            default = [] if private.default is PydanticUndefined else [private.default]
            members[f"private {name}"] = (default, private.default_factory)
    return members


def _local_classes(annotation: Any) -> Iterator[type]:
    """Yield the user's classes in a type annotation, from which pydantic may build a field's value."""
    if isinstance(annotation, type) and is_local(annotation.__module__):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _local_classes(argument)
