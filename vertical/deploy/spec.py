"""The options of `serve` and `join`."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ...shared.data_problems import IGNORE_CHECKS_HELP
from ...shared.errors import InputError
from ...shared.options import RunOptions, UserPath, flag
from ...shared.tls.names import HostPort, Name, Names, listed
from ..spec import MAX_PARTIES, PRIVATE_EMBEDDING, ReadingOptions, TableSpec, Words, check_party_name

NOT_FOR_SERVE = {"columns", "clients", "boosting", "private", "private_embedding", "workers"}
NOT_FOR_JOIN = {"seed", "workers"}
MAX_ENCODER_LAYERS = 8
_CERTS_HELP = "The folder that flkit certs wrote, or your own part of it."


def _check_option_names(given: dict[str, Any], excluded: set[str], command: str) -> dict[str, Any]:
    """Refuse inherited options that make no sense for this command, and require --id."""
    unwanted = excluded & given.keys()
    if unwanted:
        raise InputError(f"{command} takes no {flag(min(unwanted))}.")
    if not given.get("id"):
        raise InputError("Rows are matched by ID. Name the column that has it, with --id COLUMN.")
    return given


class VerticalServeSpec(TableSpec):
    """The options of the label holder, which runs `vertical serve`."""

    folds: int = Field(
        1, ge=1, le=20, description="1 holds out a fifth. With more, parties send each row's embeddings more often."
    )
    repeats: int = Field(1, ge=1, le=100, description="Times that the folds are drawn anew.")
    embedding: int = Field(
        PRIVATE_EMBEDDING, ge=1, le=1024, description=TableSpec.model_fields["embedding"].description
    )
    protect: bool = Field(True, description="Noise the labels. Without it, gradients hand them to every party.")
    classes: Annotated[list[str], BeforeValidator(listed)] = Field(
        default_factory=list, description="All classes, as NAME,NAME. Needed where one has very few rows."
    )
    ledger: UserPath | None = Field(
        None,
        exclude=True,
        description="Keeps the key and the noised labels. Default: FLKIT_LEDGER, else your data folder.",
    )
    parties: Names = Field(
        min_length=1, max_length=MAX_PARTIES, description="The parties that will join, as NAME,NAME."
    )
    listen: HostPort = Field(exclude=True, description="HOST:PORT to listen on; 0.0.0.0 is every address.")
    certs: UserPath = Field(exclude=True, description=_CERTS_HELP)
    deadline: float = Field(
        600, gt=0, le=1e6, exclude=True, description="Seconds that a connected party has for one reply."
    )
    predict: Any = Field(None, exclude=True, description="A table of IDs to predict, with your own columns if any.")
    ignore_checks: bool = Field(False, exclude=True, description=IGNORE_CHECKS_HELP)
    output: Annotated[str, BeforeValidator(str)] | None = Field(
        None, exclude=True, description="The CSV file to write the predictions to."
    )

    @model_validator(mode="before")
    @classmethod
    def _check_given(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _check_option_names(given, NOT_FOR_SERVE, "serve")

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        for name in self.parties:
            check_party_name(name, "Choose another name in --parties.")
        if len(self.encoder_sizes) > MAX_ENCODER_LAYERS:
            raise InputError(
                f"Parties take encoders of up to {MAX_ENCODER_LAYERS} hidden layers. Shorten --encoder-sizes."
            )
        if (self.predict is None) != (self.output is None):
            raise InputError("--predict TABLE and --output FILE.csv go together. Give both.")
        if self.bounds and (self.classes or self.task == "classification"):
            raise InputError("--bounds are for a label of numbers, not of classes. Leave them out.")
        return self


class VerticalJoinSpec(RunOptions, ReadingOptions):
    """The options of a feature party, which runs `vertical join`."""

    categorical: Words = Field(default_factory=list, description="Columns to read as categories, as COL,COL.")
    drop: Words = Field(default_factory=list, description="Columns to leave out, as COL,COL.")
    predict: Any = Field(None, exclude=True, description="Your rows for a joint prediction. Default: those of TABLE.")
    ignore_checks: bool = Field(False, exclude=True, description=IGNORE_CHECKS_HELP)
    name: Name = Field(description="This party's name, as in its certificate.")
    server: HostPort = Field(exclude=True, description="HOST:PORT of the server, with the host as in its certificate.")
    certs: UserPath = Field(exclude=True, description=_CERTS_HELP)
    max_rebuild: float | None = Field(
        None,
        ge=0,
        le=1,
        exclude=True,
        description="Agree without being asked, unless the server could rebuild a column at an R² above this.",
    )
    yes: bool = Field(
        False,
        exclude=True,
        description="Agree without being asked. Without a terminal, this or --max-rebuild is needed.",
    )

    @model_validator(mode="before")
    @classmethod
    def _check_given(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _check_option_names(given, NOT_FOR_JOIN, "join")
