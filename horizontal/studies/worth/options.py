"""The options of `flkit horizontal study`, which include the two that only the worth study has."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from ....shared.errors import InputError
from ....shared.options import expanded, flag
from ....shared.storage.run_folder import MANIFEST, RunFolder, notify
from ....shared.study.options import StudyOptions

NAME = "worth"
KIND = "horizontal worth study"


class WorthOptions(StudyOptions):
    """A study's options, and how the worth study cross-validates tables."""

    folds: int = Field(
        default_factory=lambda given: 3 if given["quick"] else 5,
        ge=2,
        le=100,
        description="For worth on tables: the folds into which each site's patients are divided. Default: 5.",
    )
    repeats: int = Field(
        default_factory=lambda given: 2 if given["quick"] else 3,
        ge=2,  # The intervals need to see how much the models depend on their training rows.
        le=100,
        description="For worth on tables: how often the cross-validation is repeated, with new folds. Default: 3.",
    )


OWN_OPTIONS = tuple(name for name in WorthOptions.model_fields if name not in StudyOptions.model_fields)


def cross_validates(study: object, options: Mapping[str, Any]) -> bool:
    """Return whether this is the worth study on tables. --only and --ray act on the runs of a study's file."""
    if study != NAME or not options.get("label") or options.get("only") or options.get("ray"):
        return False
    # A folder that holds the runs of the study's file goes on as it began.
    folder = RunFolder(expanded(options["out"])) if options.get("out") else None
    return not (folder and folder.has(MANIFEST) and folder.manifest()["kind"] == "horizontal study")


def for_study_file(study: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options for a study that runs from its file, which has no folds."""
    for name in OWN_OPTIONS:
        if options.get(name) is not None:
            raise InputError(f"{flag(name)} is for the worth study on tables, without --only or --ray. Leave it out.")
    if study == NAME and options.get("label"):
        notify(
            "This compares runs over seeds, on one split. To cross-validate, leave out --only and --ray, and give a "
            "new --out."
        )
    return {name: value for name, value in options.items() if name not in OWN_OPTIONS}
