"""The options of `serve` and `join`."""

from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from ...datasets.spec import DataSpec, PartitionSpec
from ...shared.data_problems import IGNORE_CHECKS_HELP
from ...shared.errors import InputError
from ...shared.options import PATH_AS_TEXT, FolderOptions, RunOptions, UserPath, flag
from ...shared.tls.names import HostPort, Name, Names, listed
from ..spec import Spec
from ..strategies.base import Strategy

# The options that say how a site reads its data. The server may set them for all sites, and a site for itself.
READING = ("label", "positive", "time", "task", "drop", "categorical", "header", "image_size")

_PARTITION_OPTIONS = PartitionSpec.model_fields.keys() - {*FolderOptions.model_fields, *READING, "scaling"}
NOT_FOR_SERVE = {*_PARTITION_OPTIONS, "validation", "shapley_rows", "device", "engine", "workers"}
NOT_FOR_JOIN = {*(DataSpec.model_fields.keys() - {"dataset", "out", "report", *READING}), "workers", "positive"}

_CERTS_HELP = "The folder that flkit certs wrote, or your own part of it."


class ServeSpec(Spec):
    """The options of `serve`: those of a run that need no data, and how the sites reach the server."""

    label_elsewhere = True
    sites: Names = Field(min_length=1, description="The sites' names, as NAME,NAME. Sorted, they are clients 0, 1, ...")
    listen: HostPort = Field(exclude=True, description="HOST:PORT to listen on; 0.0.0.0 is every address.")
    certs: UserPath = Field(exclude=True, description=_CERTS_HELP)
    deadline: float = Field(600, gt=0, exclude=True, description="Seconds that a site has for one task.")
    classes: Annotated[list[str], BeforeValidator(listed)] = Field(
        default_factory=list, description="All classes, as NAME,NAME, where no one site has them all."
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_options_of_the_sites(cls, given: dict[str, Any]) -> dict[str, Any]:
        if unwanted := _first_flag(given, NOT_FOR_SERVE):
            raise InputError(f"The sites hold the data and do the training, so serve takes no {unwanted}.")
        return given

    @model_validator(mode="after")
    def _refuse_baselines(self) -> Self:
        if self.is_baseline:
            raise InputError(f"{self.strategy} is no federation. Run it with horizontal run, where the data is.")
        return self


class JoinSpec(DataSpec, RunOptions):
    """The options of `join`: a site's data, its copies of the server's code, and how it reaches the server."""

    label_elsewhere = True
    ignore_checks: bool = Field(False, exclude=True, description=IGNORE_CHECKS_HELP)
    name: Name = Field(description="This site's name, as in its certificate.")
    server: HostPort = Field(description="HOST:PORT of the server, with the host as in its certificate.")
    certs: UserPath = Field(description=_CERTS_HELP)
    model: Annotated[Any, PATH_AS_TEXT] = Field(
        None, description="Your copy of the server's own model, as FILE.py:NAME or module:NAME."
    )
    strategy: Annotated[str | Callable[..., Any] | None, PATH_AS_TEXT] = Field(
        None, description="Your copy of the server's own strategy, as FILE.py:NAME or module:NAME."
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description=Spec.model_fields["device"].description)
    compare_alone: bool = Field(
        True, description="After the run, train on this site's rows alone, and compare the two models in its report."
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_options_of_the_server(cls, given: dict[str, Any]) -> dict[str, Any]:
        if unwanted := _first_flag(given, NOT_FOR_JOIN):
            raise InputError(f"join takes no {unwanted}.")
        return given

    @field_validator("strategy", mode="before")
    @classmethod
    def _strategy_object_as_class(cls, value: Any) -> Any:
        """Of a strategy object only the class counts, since the server sets its hyperparameters."""
        return type(value) if isinstance(value, Strategy) else value


def _first_flag(given: dict[str, Any], names: Collection[str]) -> str | None:
    """Return the flag of the first of `names` that was given, if any was."""
    found = sorted(name for name in names if name in given)
    return flag(found[0]) if found else None
