"""The vertical commands."""

import typer

from .. import vertical
from ..shared.study.options import StudyOptions
from . import flags
from .printing import as_command

vertical_app = typer.Typer(no_args_is_help=True, help="Parties hold different columns of the same rows.")

vertical_app.command(
    "pima",
    help="Compare split learning on the Pima diabetes data with each hospital alone and with pooled columns.",
    epilog="Example: flkit vertical pima --columns lab=Glucose,Insulin --columns clinic=Age,BMI",
)(
    as_command(
        vertical.pima,
        flags.signature(vertical.Spec, {"columns": "Hospitals", "protocol": "Scoring", "epochs": "Training"}),
    )
)
vertical_app.command(
    "study",
    help="Run a study of comparisons on all cores, and report on it. The same command again resumes it.",
    epilog="Example: flkit vertical study hospitals.toml",
)(
    as_command(
        vertical.study,
        flags.signature(
            StudyOptions, {}, [flags.argument("study", "FILE.toml."), *flags.overrides(vertical.Spec, ["epochs"])]
        ),
    )
)
