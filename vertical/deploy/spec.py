"""The options of `serve` and `join`."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ...shared.errors import InputError
from ...shared.options import RunOptions, UserPath, flag
from ...shared.tls.names import HostPort, Name, Names, listed
from ..spec import MOST_PARTIES, NARROW, Reading, TableSpec, Words, require_free

NOT_FOR_SERVE = {"columns", "clients", "boosting", "private", "private_embedding", "workers"}
NOT_FOR_JOIN = {"seed", "workers"}
MOST_LAYERS = 8
_CERTS = "The folder that flkit certs wrote, or your own part of it."


def _refuse(given: dict[str, Any], names: set[str], command: str) -> dict[str, Any]:
    for name in sorted(names & given.keys()):
        raise InputError(f"{command} takes no {flag(name)}.")
    if not given.get("id"):
        raise InputError("Rows are matched by ID. Name the column that has it, with --id COLUMN.")
    return given


class ServeSpec(TableSpec):
    folds: int = Field(
        1, ge=1, le=20, description="1 holds out a fifth. Each further fold has parties send another view of every row."
    )
    repeats: int = Field(1, ge=1, le=100, description="Times that the folds are drawn anew.")
    embedding: int = Field(NARROW, ge=1, le=1024, description=TableSpec.model_fields["embedding"].description)
    protect: bool = Field(True, description="Noise the labels. Without it, gradients hand them to every party.")
    classes: Annotated[list[str], BeforeValidator(listed)] = Field(
        default_factory=list, description="All classes, as NAME,NAME. Needed where one has very few rows."
    )
    ledger: UserPath | None = Field(
        None,
        exclude=True,
        description="Keeps the key and the noised labels. Default: FLKIT_LEDGER, else your data folder.",
    )
    parties: Names = Field(min_length=1, max_length=MOST_PARTIES, description="Those who join, as NAME,NAME.")
    listen: HostPort = Field(exclude=True, description="HOST:PORT to listen on; 0.0.0.0 is every address.")
    certs: UserPath = Field(exclude=True, description=_CERTS)
    deadline: float = Field(600, gt=0, le=1e6, exclude=True, description="Seconds that a party has for one answer.")
    predict: Any = Field(None, exclude=True, description="A table of IDs to predict, with your own columns if any.")
    output: Annotated[str, BeforeValidator(str)] | None = Field(
        None, exclude=True, description="The CSV file to write the predictions to."
    )

    @model_validator(mode="before")
    @classmethod
    def _only_its_own(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _refuse(given, NOT_FOR_SERVE, "serve")

    @model_validator(mode="after")
    def _fits(self) -> Self:
        for name in self.parties:
            require_free(name, "Choose another name in --parties.")
        if len(self.encoder_sizes) > MOST_LAYERS:
            raise InputError(f"Parties take encoders of up to {MOST_LAYERS} hidden layers. Shorten --encoder-sizes.")
        if (self.predict is None) != (self.output is None):
            raise InputError("--predict TABLE and --output FILE.csv go together. Give both.")
        if self.bounds and (self.classes or self.task == "classification"):
            raise InputError("--bounds are for a label of numbers, not of classes. Leave them out.")
        return self


class JoinSpec(RunOptions, Reading):
    categorical: Words = Field(default_factory=list, description="Columns to read as categories, as COL,COL.")
    drop: Words = Field(default_factory=list, description="Columns to leave out, as COL,COL.")
    predict: Any = Field(None, exclude=True, description="Your rows for a joint prediction. Default: those of TABLE.")
    name: Name = Field(description="This party's name, as in its certificate.")
    server: HostPort = Field(exclude=True, description="HOST:PORT of the server, with the host as in its certificate.")
    certs: UserPath = Field(exclude=True, description=_CERTS)
    max_rebuild: float | None = Field(
        None, ge=0, le=1, exclude=True, description="Send nothing if a column could be rebuilt at an R² above this."
    )
    yes: bool = Field(False, exclude=True, description="Do not ask before sending. Without a terminal it never asks.")

    @model_validator(mode="before")
    @classmethod
    def _only_its_own(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _refuse(given, NOT_FOR_JOIN, "join")
