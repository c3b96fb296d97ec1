"""The `flkit vertical` commands. Their flags come from the specs."""

from typing import TYPE_CHECKING, Any

import typer

from .. import vertical
from ..shared.study.options import StudyOptions
from ..vertical.deploy.spec import NOT_FOR_JOIN, NOT_FOR_SERVE, VerticalJoinSpec, VerticalServeSpec
from ..vertical.spec import VerticalPredictSpec
from . import flags
from .commands import RESUMES, add, example, predicting, show_predictions

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer(
    no_args_is_help=True,
    help="Parties hold different columns of the same rows.",
    epilog=example("flkit vertical pima --clients 2"),
)

# The title of each panel of the help, by the first option in it.
_PANELS = {
    "id": "Tables",
    "columns": "One table",
    "folds": "Scoring",
    "encoder_sizes": "Model",
    "epochs": "Training",
    "private": "Privacy",
}
_TABLES = flags.argument(
    "tables", "A CSV, TSV, xlsx or Parquet file for each party, as FILE or PARTY=FILE; or a single table.", list[str]
)


def _missing_parties(frame: "pd.DataFrame") -> dict[str, Any]:
    """Return the part of `predict`'s JSON summary that counts the rows which some party lacks."""
    from ..vertical.inference.prediction import count_missing_parties

    return {"missing": count_missing_parties(frame)}


add(
    app,
    "pima",
    vertical.pima,
    flags.of(vertical.Spec, _PANELS | {"protocol": "Protocol", "columns": "Hospitals"}),
    about="Compare split learning on the Pima diabetes data with each hospital alone and with pooled columns.",
    examples=["flkit vertical pima --columns lab=Glucose,Insulin --columns clinic=Age,BMI"],
)
add(
    app,
    "run",
    vertical.compare,
    [_TABLES, *flags.of(vertical.TableSpec, _PANELS)],
    about="Compare split learning on your tables with each party alone and with pooled columns, and save the model. "
    + RESUMES,
    examples=["flkit vertical run clinic.csv lab.csv --id patient --label outcome --out runs/joint"],
)
add(
    app,
    "predict",
    predicting(vertical.predict, _missing_parties),
    [
        flags.argument("run", "The folder of a finished vertical run."),
        _TABLES,
        *flags.of(
            VerticalPredictSpec, {"id": "Tables; by default as in training", "encoder": "Model", "output": "Output"}
        ),
    ],
    about="Write a prediction for each ID that any party has. IDs that some party lacks are marked.",
    examples=["flkit vertical predict runs/joint clinic.csv lab.csv --output predictions.csv"],
    show=show_predictions,
)
add(
    app,
    "study",
    vertical.study,
    [
        flags.argument("study", "FILE.toml. It runs on the tables that it names, or else on Pima."),
        *flags.of(StudyOptions, {"quick": "Study"}),
        *flags.overrides(vertical.Spec, ["epochs"]),
        *(flag for flag in flags.overrides(vertical.TableSpec, []) if flag.name not in vertical.Spec.model_fields),
    ],
    about=f"Run many comparisons on all cores, and report on them together. {RESUMES}",
    examples=["flkit vertical study hospitals.toml"],
)
add(
    app,
    "serve",
    vertical.serve,
    [
        flags.argument("table", "Your IDs and labels, and any columns of your own, as FILE or NAME=FILE."),
        *flags.of(
            VerticalServeSpec,
            _PANELS | {"id": "Table", "private_epochs": "Privacy", "parties": "Federation", "predict": "Prediction"},
            NOT_FOR_SERVE,
        ),
    ],
    about=f"Be the label holder of a real federation, whose other parties run join. {RESUMES}",
    examples=[
        "flkit vertical serve clinic.csv --id patient --label outcome --parties lab,gp --listen 0.0.0.0:9093 "
        "--certs certs"
    ],
)
add(
    app,
    "join",
    vertical.join,
    [
        flags.argument("table", "Your IDs and columns: a CSV, TSV, xlsx or Parquet file."),
        *flags.of(VerticalJoinSpec, {"id": "Table", "name": "Federation", "max_rebuild": "Consent"}, NOT_FOR_JOIN),
    ],
    about="Be a party of a real federation. Your table stays here, and embeddings of its rows go to the server. "
    "It shows the server's plan and asks before anything is sent. Without a terminal it needs --yes or --max-rebuild.",
    examples=["flkit vertical join lab.csv --id patient --name lab --server fl.example.org:9093 --certs lab"],
)
