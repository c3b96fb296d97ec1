"""The result of an exact model's run, as users get it."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...shared.errors import InputError
from ...shared.options import expanded
from ...shared.reporting.overview import Overview
from ...shared.storage.run_folder import RunFolder
from ..regression.families import family_of
from ..result import Run

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from torch import nn

    from ...datasets.unlabelled import UnlabelledRows
    from .problem import RegressionProblem


class RegressionRun(Run):
    """A finished run of `--model logistic|linear|poisson|cox`. Its model is the fit on every row."""

    @cached_property
    def model(self) -> "nn.Module":
        """A float64 `nn.Linear` that gives each row of `inputs` its linear predictor, such as its log odds."""
        return self._linear_layer(None)

    def client_model(self, client: int | str) -> "nn.Module":
        """Return `model` with one site's own intercept, which differs only under `site_intercepts`."""
        return self._linear_layer(self._client_number(client))

    def plot(self, metric: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the forest plot of the coefficients on `ax`, or on a new figure. It takes no `metric`."""
        from ...shared.reporting.figures import new_axes
        from ..reporting.coefficients import forest_plot

        if metric:
            raise InputError("An exact model has no learning curves. Call plot() with no metric, for its forest plot.")
        return forest_plot(self.summary, ax or new_axes())

    def overview(self) -> Overview:
        """Return the effects and findings that the terminal and a notebook show."""
        from ..reporting.regression_findings import regression_overview

        return regression_overview(self.summary, self.data)

    def write_report(self) -> None:
        """Write report.html and report.md into the run's folder."""
        from ..reporting.regression_report import write

        write(self, self.overview(), self._files)

    @cached_property
    def _problem(self) -> "RegressionProblem":
        from .problem import RegressionProblem  # It imports pandas, which opening a network's run must not wait for.

        return RegressionProblem.of(self.summary["spec"], self.data)

    def _read_rows(self, source: Any, **options: Any) -> "UnlabelledRows":
        design = self._problem.design(self._weights)
        return super()._read_rows(source, encode=lambda frame: design.matrix(self._problem.values(frame)), **options)

    def _predictions(self, rows: "UnlabelledRows", client: int | None) -> "pd.DataFrame":
        import torch

        from ..prediction import prediction_table

        predictor = np.concatenate([batch @ self._weights["coefficients"] for batch in rows.batches])
        outputs = self._problem.task_outputs(predictor + self._site_effect(client))
        notes = ["The model was fitted on all rows of the run, its test rows too, so it cannot be tested on those."]
        if self._problem.site_intercepts and self._site_number(client) is None:
            notes.insert(0, "The intercept is the average of the sites'. --client picks a site's own.")
        return prediction_table(self.task, torch.from_numpy(outputs), rows, notes)

    def _site_number(self, client: int | None) -> int | None:
        """Return the federation's number for a client of this folder. A real site's folder has only that site."""
        if "site" in self.summary:
            return int(self.summary["clients"][0]["client"])
        return client

    def _site_effect(self, client: int | None) -> float:
        """Return how far a client's intercept lies above the average one."""
        site = self._site_number(client)
        if site is None or not self._problem.site_intercepts:
            return 0.0
        values = np.full((len(self._problem.variables), 2), np.nan)
        values[0, 0] = site
        own, average = self._problem.design(self._weights).matrix(list(values)) @ self._weights["coefficients"]
        return float(own - average)

    def _linear_layer(self, client: int | None) -> "nn.Module":
        import torch

        coefficients = torch.tensor(self._weights["coefficients"])
        layer = torch.nn.Linear(len(coefficients), 1, device="meta")  # On a real device it would draw random numbers.
        bias = torch.tensor([self._site_effect(client)], dtype=torch.float64)
        layer.load_state_dict({"weight": coefficients[None], "bias": bias}, assign=True)
        return layer.eval()


def open_run(folder: str | Path, factory: str | Callable[..., Any] | None = None) -> Run:
    """Open a finished run, whether it is an exact model's or a network's. `factory` is as in `Run`."""
    model = RunFolder(expanded(folder).absolute()).manifest(Run.kind)["spec"]["model"]
    return RegressionRun(folder) if family_of(model) else Run(folder, factory=factory)
