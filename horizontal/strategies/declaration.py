"""Mistakes in how a user's strategy class is written, and messages that say what to write instead."""

import difflib
import inspect
import re
import reprlib
from typing import TYPE_CHECKING, Any, dataclass_transform

from pydantic import BaseModel, Field, PrivateAttr, PydanticUserError
from pydantic.fields import FieldInfo

from ...shared.errors import InputError, suggest
from ...shared.options import Options

if TYPE_CHECKING:  # Pydantic does not export its metaclass.
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

_MISSING_ANNOTATION = ("model-field-missing-annotation", "model-field-overridden")


@dataclass_transform(kw_only_default=True, field_specifiers=(Field, PrivateAttr))
class StrategyMeta(ModelMetaclass):
    """Rewords pydantic's error for an attribute without a type, which it raises before any class hook runs."""

    def __new__(mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> type:
        try:
            return super().__new__(mcs, name, bases, namespace, **options)
        except PydanticUserError as error:
            quoted = re.search(r"[`'](\w+)", error.message)
            if error.code not in _MISSING_ANNOTATION or not quoted or quoted[1] not in namespace:
                raise
            raise InputError(_explain_missing_type(name, bases, quoted[1], namespace[quoted[1]])) from None


def require_a_hook(strategy: type[Options], hooks: list[str]) -> None:
    """Refuse a user's class whose public methods would never be called, since it replaces none of flkit's."""
    own_classes = [cls for cls in strategy.__mro__ if cls not in Options.__mro__ and not _is_flkit(cls)]
    inherited = {name for cls in strategy.__mro__ if _is_flkit(cls) for name in vars(cls)}
    # Pydantic calls these itself.
    decorators = strategy.__pydantic_decorators__
    ignored = {*dir(Options), *decorators.field_validators, *decorators.model_validators, *decorators.field_serializers}
    members = {
        name: member
        for cls in own_classes
        for name, member in vars(cls).items()
        if not name.startswith("_") and name not in ignored and (inspect.isroutine(member) or type(member) is property)
    }
    methods = [name for name, member in members.items() if type(member) is not property]
    if not methods or members.keys() & inherited:
        return
    name = methods[0]
    contained = [hook for hook in hooks if hook in name or name in hook]
    hint = f'Did you mean "{max(contained, key=len)}"?' if contained else suggest(name, hooks)
    raise InputError(
        f'{strategy.__name__} overrides no hook, and its method "{name}" is not one, so it would never be called. '
        f"{hint} If it is only a helper, start its name with an underscore."
    )


def _is_flkit(cls: type) -> bool:
    return cls.__module__.startswith("flkit.")


def _explain_missing_type(class_name: str, bases: tuple[type, ...], name: str, value: Any) -> str:
    settings = [setting for base in bases for setting in getattr(base, "__class_vars__", ())]
    if close := difflib.get_close_matches(name, settings, n=1, cutoff=0.85):
        return f'{class_name} sets "{name}", which no strategy has. Did you mean "{close[0]}"?'
    shown = reprlib.repr(value)
    if isinstance(value, FieldInfo):
        shown = "Field(...)"
        value = value.default
    kind = type(value).__name__ if isinstance(value, int | float | str | list | tuple | dict) else "TYPE"
    return f"In {class_name}, the hyperparameter {name} needs a type. Write `{name}: {kind} = {shown}`."
