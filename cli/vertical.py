"""The vertical commands."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .. import vertical
from ..shared.study.options import StudyOptions
from ..vertical.network.spec import NOT_FOR_JOIN, NOT_FOR_SERVE, JoinSpec, ServeSpec
from . import flags
from .printing import as_command

if TYPE_CHECKING:
    from ..shared.result import Result

vertical_app = typer.Typer(no_args_is_help=True, help="Parties hold different columns of the same rows.")

_PANELS = {"id": "Tables", "columns": "One table", "folds": "Scoring", "encoder_sizes": "Model", "epochs": "Training"}
_PANELS["private"] = "Privacy"
_FILES = "A CSV, TSV, xlsx or Parquet file for each party, as FILE or PARTY=FILE; or a single table."
_TABLES = inspect.Parameter(
    "tables", inspect.Parameter.KEYWORD_ONLY, default=typer.Argument(help=_FILES), annotation=list[str]
)

vertical_app.command(
    "run",
    help="Compare split learning on your tables with each party alone and with pooled columns, and save the model. "
    f"The same command again resumes it.\n\nTABLES: {_FILES}",
    epilog="Example: flkit vertical run clinic.csv lab.csv --id patient --label outcome --out runs/joint",
)(as_command(vertical.compare, flags.signature(vertical.TableSpec, _PANELS, [_TABLES])))


@vertical_app.command(epilog="Example: flkit vertical predict runs/joint clinic.csv lab.csv --output predictions.csv")
def predict(
    run: Annotated[Path, typer.Argument(help="The folder of a finished vertical run.")],
    tables: Annotated[list[str], typer.Argument(help=_FILES)],
    output: Annotated[Path, typer.Option(metavar="FILE", help="The table to write.")],
    id_: Annotated[list[str] | None, typer.Option("--id", help="The ID column. Default: as in training.")] = None,
    header: Annotated[bool | None, typer.Option(help="The tables have a header. Default: as in training.")] = None,
    encoder: Annotated[str | None, typer.Option(help="Your own encoder, if the run had one.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON, and nothing else.")] = False,
) -> None:
    """Write a prediction for each ID that any party has. One that some party lacks is marked."""
    with redirect_stdout(sys.stderr):  # A user's encoder may print.
        frame = vertical.predict(run, tables, output=output, id=id_, header=header, encoder=encoder)
    from ..vertical import prediction

    absences, notes = prediction.absences(frame), frame.attrs["notes"]
    if as_json:
        print(json.dumps({"rows": len(frame), "missing": absences, "notes": notes, "output": str(output)}, indent=1))
    else:
        marked = [f"Missing at {parties}, and marked as such: {rows:,}." for parties, rows in absences.items()]
        print("\n".join([f"Wrote {len(frame):,} rows to {output}.", *marked, *notes]))


def _quietly(function: Callable[..., "Result"]) -> Callable[..., "Result"]:
    def call(**options: Any) -> "Result":
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its log repeats what flkit says in plain words.
        return function(**options)

    return call


vertical_app.command(
    "serve",
    help="Be the label holder of a real federation, whose other parties run join. The same command again resumes it.",
    epilog="Example: flkit vertical serve clinic.csv --id patient --label outcome --parties lab,gp "
    "--listen 0.0.0.0:9093 --certs certs",
)(
    as_command(
        _quietly(vertical.serve),
        flags.signature(
            ServeSpec,
            _PANELS | {"id": "Table", "private_epochs": "Privacy", "parties": "Federation", "predict": "Prediction"},
            [flags.argument("table", "Your IDs and labels, and any columns of your own, as FILE or NAME=FILE.")],
            skip=NOT_FOR_SERVE,
        ),
    )
)
vertical_app.command(
    "join",
    help="Be a party of a real federation. Your table stays here, and embeddings of the matched rows go to the server.",
    epilog="Example: flkit vertical join lab.csv --id patient --name lab --server fl.example.org:9093 --certs lab",
)(
    as_command(
        _quietly(vertical.join),
        flags.signature(
            JoinSpec,
            {"id": "Table", "name": "Federation", "max_rebuild": "Consent"},
            [flags.argument("table", "Your IDs and columns: a CSV, TSV, xlsx or Parquet file.")],
            skip=NOT_FOR_JOIN,
        ),
    )
)
vertical_app.command(
    "pima",
    help="Compare split learning on the Pima diabetes data with each hospital alone and with pooled columns.",
    epilog="Example: flkit vertical pima --columns lab=Glucose,Insulin --columns clinic=Age,BMI",
)(
    as_command(
        vertical.pima,
        flags.signature(vertical.Spec, _PANELS | {"protocol": "Protocol", "columns": "Hospitals"}),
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
