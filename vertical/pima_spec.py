"""The options of the comparison on Pima, whose defaults are its two protocols."""

from typing import Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ..shared.errors import InputError
from ..shared.options import Options
from .spec import ComparisonSpec, Sizes

_EPOCHS = 30


def _by_protocol(name: str, *, cv: Any, blog: Any) -> Any:
    """Declare an option of `ComparisonSpec` again, with its limits and with one default for each protocol."""
    inherited = ComparisonSpec.model_fields[name]
    description, _, _ = str(inherited.description).partition(" Default: ")
    shown_default = cv[0] if isinstance(cv, tuple) else cv
    field = Field(
        default_factory=lambda given: blog if given["protocol"] == "blog" else cv,
        description=f"{description} Default: {shown_default}.",
    )
    # A parser comes with the annotation, and would run twice if it were copied too.
    field.metadata += [limit for limit in inherited.metadata if not isinstance(limit, BeforeValidator)]
    return field


class _ProtocolOption(Options):
    """The protocol has its own base class, so that it is validated before the defaults that depend on it."""

    protocol: Literal["cv", "blog"] = Field(
        "cv", description="Repeated cross-validation, or the single split and settings of Scaleout's blog post."
    )


class PimaSpec(ComparisonSpec, _ProtocolOption):
    """The options of the comparison on Pima. Users know it as `vertical.Spec`."""

    clients: int = Field(
        default_factory=lambda given: len(given["columns"]) or 2,
        ge=2,
        le=8,
        description="Number of hospitals. Default: 2.",
    )
    folds: int | None = _by_protocol("folds", cv=5, blog=None)
    repeats: int | None = _by_protocol("repeats", cv=4, blog=None)
    boosting: bool = Field(False, description=ComparisonSpec.model_fields["boosting"].description)
    encoder_sizes: Sizes = _by_protocol("encoder_sizes", cv=(16,), blog=(8,))
    embedding: int = _by_protocol("embedding", cv=8, blog=4)
    head_sizes: Sizes = _by_protocol("head_sizes", cv=(16,), blog=())
    epochs: int = _by_protocol("epochs", cv=_EPOCHS, blog=50)
    patience: int = _by_protocol("patience", cv=0, blog=0)
    batch_size: int | None = _by_protocol("batch_size", cv=64, blog=None)
    lr: float = _by_protocol("lr", cv=0.003, blog=0.01)
    weight_decay: float = _by_protocol("weight_decay", cv=0.001, blog=0.0)
    averaging: bool = Field(False, description=ComparisonSpec.model_fields["averaging"].description)
    party_dropout: float = _by_protocol("party_dropout", cv=0.0, blog=0.0)
    private_epochs: int | None = Field(
        default_factory=lambda given: 10 if given["epochs"] == _EPOCHS else None,
        ge=1,
        description="Epochs on the noised labels. Default: 10, or --epochs if that is changed.",
    )

    @property
    def blog(self) -> bool:
        return self.protocol == "blog"

    @model_validator(mode="after")
    def _check_single_split(self) -> Self:
        if self.blog and (self.folds or self.repeats):
            raise InputError("--protocol blog has a single split. Leave out --folds and --repeats.")
        return self
