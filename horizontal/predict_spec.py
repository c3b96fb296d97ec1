"""The options of predictions from a horizontal run."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from ..shared.data_problems import IGNORE_CHECKS_HELP
from ..shared.options import PATH_AS_TEXT, Options, Texts, UserPath


class PredictSpec(Options):
    id: Texts = Field(default_factory=list, description="A table's column to copy; repeatable. Default: any like IDs.")
    header: bool | None = Field(None, description="The table has a header. Default: as in training.")
    resize: bool = Field(False, description="Resize image files to the model's size.")
    ignore_checks: bool = Field(False, description=IGNORE_CHECKS_HELP)
    client: str | int | None = Field(None, description="Whose personalized model to use: a client's number or site.")
    model: Annotated[str | Callable[..., Any] | None, PATH_AS_TEXT] = Field(
        None, description="Your own model as FILE.py:NAME, if it has moved or was passed from Python."
    )
    output: UserPath | None = Field(None, description="The CSV file to write. The command needs it.")
