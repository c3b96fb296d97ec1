"""The options of the comparison on Pima, whose defaults are its two protocols."""

from typing import Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ..shared.errors import InputError
from ..shared.options import Options
from .spec import ComparisonSpec, Sizes

_EPOCHS = 30


def _by_protocol(name: str, cv: Any, blog: Any) -> Any:
    """An option of `Settings`, with Pima's defaults."""
    option = ComparisonSpec.model_fields[name]
    shown = cv[0] if isinstance(cv, tuple) else cv
    field = Field(
        default_factory=lambda given: blog if given["protocol"] == "blog" else cv,
        description=f"{str(option.description).partition(' Default: ')[0]} Default: {shown}.",
    )
    field.metadata += [limit for limit in option.metadata if not isinstance(limit, BeforeValidator)]
    return field


class _Protocol(Options):
    """A base of its own, so that it is known before the defaults that depend on it."""

    protocol: Literal["cv", "blog"] = Field(
        "cv", description="Repeated cross-validation, or the single split and settings of Scaleout's blog post."
    )


class PimaSpec(ComparisonSpec, _Protocol):
    """The comparison on Pima."""

    clients: int = Field(
        default_factory=lambda given: len(given["columns"]) or 2,
        ge=2,
        le=8,
        description="Number of hospitals. Default: 2.",
    )
    folds: int | None = _by_protocol("folds", 5, None)
    repeats: int | None = _by_protocol("repeats", 4, None)
    boosting: bool = Field(False, description=ComparisonSpec.model_fields["boosting"].description)
    encoder_sizes: Sizes = _by_protocol("encoder_sizes", (16,), (8,))
    embedding: int = _by_protocol("embedding", 8, 4)
    head_sizes: Sizes = _by_protocol("head_sizes", (16,), ())
    epochs: int = _by_protocol("epochs", _EPOCHS, 50)
    patience: int = _by_protocol("patience", 0, 0)
    batch_size: int | None = _by_protocol("batch_size", 64, None)
    lr: float = _by_protocol("lr", 0.003, 0.01)
    weight_decay: float = _by_protocol("weight_decay", 0.001, 0.0)
    averaging: bool = Field(False, description=ComparisonSpec.model_fields["averaging"].description)
    party_dropout: float = _by_protocol("party_dropout", 0.0, 0.0)
    private_epochs: int | None = Field(
        default_factory=lambda given: 10 if given["epochs"] == _EPOCHS else None,
        ge=1,
        description="Epochs on the noised labels. Default: 10, or --epochs if that is changed.",
    )

    @property
    def blog(self) -> bool:
        return self.protocol == "blog"

    @model_validator(mode="after")
    def _single_split(self) -> Self:
        if self.blog and (self.folds or self.repeats):
            raise InputError("--protocol blog has a single split. Leave out --folds and --repeats.")
        return self
