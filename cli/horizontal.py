"""The `flkit horizontal` commands. Their flags come from the specs."""

import sys
from typing import TYPE_CHECKING, Any

import typer

from .. import datasets, horizontal
from ..horizontal.deploy.spec import NOT_FOR_JOIN, NOT_FOR_SERVE, JoinSpec, ServeSpec
from ..horizontal.predict_spec import PredictSpec
from ..horizontal.studies import BUILT_IN, find
from ..horizontal.studies.worth.options import WorthOptions
from ..shared.errors import escape_controls
from . import flags
from .commands import RESUMES, add, example, predicting, show_predictions

if TYPE_CHECKING:
    from ..shared.result import Result

app = typer.Typer(
    no_args_is_help=True,
    help="Clients hold different rows with the same columns.",
    epilog=example("flkit horizontal run --dataset digits --local-epochs 5"),
)

# The title of each panel of the help, by the first option in it.
_PANELS = {
    "dataset": "Data",
    "clients": "Clients",
    "model": "Model and strategy",
    "rounds": "Training",
    "threshold": "Early stopping",
    "available": "Participant failures",
    "ridge": "Exact models: logistic, linear, poisson, cox",
}
_DATA = flags.argument("datasets", "The same as --dataset.", list[str] | None, default=None, metavar="[DATA]...")


def _study(study: str, show: bool, **options: Any) -> "Result":
    """Run a study, or with --show print its file."""
    if show:
        from ..shared.storage.text import read_text

        # While a command runs, sys.stdout points to stderr.
        print(escape_controls(read_text(find(study))), end="", file=sys.__stdout__)
        raise typer.Exit
    return horizontal.study(study, **options)


add(
    app,
    "partition",
    horizontal.partition,
    [_DATA, *flags.of(datasets.PartitionSpec, _PANELS)],
    about="Partition a data set among clients as a run would, and measure the skew.",
    examples=["flkit horizontal partition --clients 20 --target-hd 0.6"],
)
add(
    app,
    "run",
    horizontal.run,
    [_DATA, *flags.of(horizontal.Spec, _PANELS)],
    about=f"Train a federation or a baseline. {RESUMES}",
    examples=[
        "flkit horizontal run --strategy fedprox --param mu=0.1 --alpha 0.1",
        "flkit horizontal run north.xlsx south.xlsx --label outcome --out runs/sites",
    ],
)
add(
    app,
    "predict",
    predicting(horizontal.predict),
    [
        flags.argument("run", "The folder of a finished horizontal run."),
        flags.argument("source", "A table, an image, a folder of images or an .npz.", metavar="INPUT"),
        *flags.of(PredictSpec, {"id": "Input", "client": "Model", "output": "Output"}),
    ],
    about="Write the class and probabilities that a run's model gives new rows.",
    examples=["flkit horizontal predict runs/sites new.csv --output predictions.csv"],
    show=show_predictions,
)
add(
    app,
    "study",
    _study,
    [
        flags.argument("study", f"{', '.join(BUILT_IN)} or FILE.toml.", autocompletion=lambda: list(BUILT_IN)),
        _DATA,
        flags.switch("show", "Print the study's file, to copy and change.", "Study"),
        *flags.of(WorthOptions, {"quick": "Study"}),
        *flags.overrides(horizontal.Spec, ["dataset", "label", "data_dir", "model", "clients", "rounds", "device"]),
    ],
    about=f"Run many runs on all cores, and report on them together. {RESUMES}",
    examples=[
        "flkit horizontal study worth north.csv south.csv --label outcome",
        "flkit horizontal study course --dataset cifar10 --quick",
        "flkit horizontal study course --show > mine.toml",
    ],
)
add(
    app,
    "serve",
    horizontal.serve,
    flags.of(ServeSpec, _PANELS | {"label": "How sites read their data", "sites": "Federation"}, NOT_FOR_SERVE),
    about=f"Be the server of a real federation, whose sites run join. {RESUMES}",
    examples=["flkit horizontal serve --sites north,south --listen 0.0.0.0:9092 --certs certs --rounds 20"],
)
add(
    app,
    "join",
    horizontal.join,
    [
        flags.argument("data", "This site's .npz, folder of class folders or table."),
        *flags.of(
            JoinSpec, {"label": "Data; by default as the server says", "name": "Federation"}, {"dataset", *NOT_FOR_JOIN}
        ),
    ],
    about="Be a site of a real federation. Your data stays here, and updates of the model go to the server.",
    examples=["flkit horizontal join north.npz --name north --server fl.example.org:9092 --certs north"],
)
