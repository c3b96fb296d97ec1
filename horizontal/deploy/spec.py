"""The options of `serve` and `join`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ...datasets.spec import DataSpec, PartitionSpec
from ...shared.errors import InputError
from ...shared.options import PATH_AS_TEXT, FolderOptions, RunOptions, UserPath, flag
from ...shared.tls.names import HostPort, Name, Names, listed
from ..spec import Spec

# How a site reads its data. The server may say so for all, and a site for itself.
READING = ("label", "drop", "categorical", "header", "image_size")
_DEALING = PartitionSpec.model_fields.keys() - FolderOptions.model_fields.keys() - set(READING)
NOT_FOR_SERVE = {*_DEALING, "validation", "shapley_rows", "device", "engine", "workers"}
NOT_FOR_JOIN = {*(DataSpec.model_fields.keys() - {"dataset", "out", "report", *READING}), "workers"}
_CERTS = "The folder that flkit certs wrote, or your own part of it."


class ServeSpec(Spec):
    label_elsewhere = True
    sites: Names = Field(min_length=1, description="The sites' names, as NAME,NAME; they are clients 0, 1, and so on.")
    listen: HostPort = Field(exclude=True, description="HOST:PORT to listen on; 0.0.0.0 is every address.")
    certs: UserPath = Field(exclude=True, description=_CERTS)
    deadline: float = Field(600, gt=0, exclude=True, description="Seconds that a site has for one task.")
    classes: Annotated[list[str], BeforeValidator(listed)] = Field(
        default_factory=list, description="All classes, as NAME,NAME, where no one site has them all."
    )

    @model_validator(mode="before")
    @classmethod
    def _no_data_here(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name in sorted(NOT_FOR_SERVE & given.keys()):
            raise InputError(f"The sites hold the data and do the training, so serve takes no {flag(name)}.")
        return given

    @model_validator(mode="after")
    def _federated(self) -> Self:
        if self.is_baseline:
            raise InputError(f"{self.strategy} is no federation. Run it with horizontal run, where the data is.")
        return self


class JoinSpec(DataSpec, RunOptions):
    label_elsewhere = True
    name: Name = Field(description="This site's name, as in its certificate.")
    server: HostPort = Field(description="HOST:PORT of the server, with the host as in its certificate.")
    certs: UserPath = Field(description=_CERTS)
    model: Annotated[Any, PATH_AS_TEXT] = Field(
        None, description="Your copy of the server's own model, as FILE.py:NAME or module:NAME."
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description=Spec.model_fields["device"].description)

    @model_validator(mode="before")
    @classmethod
    def _only_its_own(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name in sorted(NOT_FOR_JOIN & given.keys()):
            raise InputError(f"join takes no {flag(name)}.")
        return given
