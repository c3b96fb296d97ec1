"""The regression that a run fits, as the server and every site derive it from the run's records."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ...datasets.sites.names import site_names
from ...datasets.tables.features.encoder import Features
from ...datasets.tables.features.encodings import ColumnEncoding
from ...datasets.tables.words import column_key
from ...shared.arrays import Array, Weights
from ...shared.errors import InputError
from ...shared.storage.run_folder import Json
from ...shared.tasks.registry import recorded_task
from ...shared.tasks.regression import Regression
from ...shared.tasks.task import Task
from ..regression.design import OTHER, Design, Variable
from ..regression.families import FAMILIES, LOGISTIC, POISSON, Family
from ..regression.likelihoods import poisson_means


@dataclass(frozen=True)
class RegressionProblem:
    """What is predicted from what.

    Attributes:
        features: The columns, as the sites agreed on them.
        sites: Each client's name, or its number if the data names no sites.
        site_intercepts: Whether each site has an intercept of its own. The site is then the first of `variables`.
        variables: What the model uses.
    """

    family: Family
    task: Task
    features: Features
    sites: list[str]
    site_intercepts: bool
    variables: list[Variable]

    @classmethod
    def of(cls, spec: Json, data: Json) -> Self:
        """Read the `spec` and `data` entries of a run's records."""
        family = FAMILIES[spec["model"]]
        task = recorded_task(data)
        if "table" not in data:
            raise needs_tables_error(family.name)
        if family is LOGISTIC and len(task.classes) != 2:
            raise InputError(
                f'--model logistic needs two classes, and "{data["table"]["label"]}" has {len(task.classes)}. Recode '
                "it as 0 and 1, or leave out --model."
            )
        features = Features.from_json(data["table"]["features"])
        sites = site_names(data["table"], spec) or [str(client) for client in range(spec["clients"])]
        variables = [_variable(column, spec.get("missing") == "indicator") for column in features.encodings]
        site_intercepts = spec.get("site_intercepts", False)
        if site_intercepts:
            name = "client" if "site" in map(column_key, features.columns) else "site"
            variables.insert(0, Variable(name, tuple(sites)))
        return cls(family, task, features, sites, site_intercepts, variables)

    def check_labels(self, labels: Array) -> None:
        """Refuse labels that the model cannot have."""
        if self.family is POISSON and (labels < 0).any():
            raise InputError(f"--model poisson is for counts, and a label is {labels.min():g}. Use linear.")

    def values(self, frame: pd.DataFrame, client: int | None = None) -> list[Array]:
        """Return each variable's values in some rows of one client, or of the average one."""
        site = [np.full(len(frame), np.nan if client is None else float(client))] if self.site_intercepts else []
        return site + self.features.plain_values(frame)

    def task_outputs(self, predictor: Array) -> Array:
        """Turn each row's linear predictor into what the task expects of a model."""
        outputs = predictor[:, None]
        if self.family is LOGISTIC:
            return np.hstack([np.zeros_like(outputs), outputs])
        if self.family is POISSON:
            outputs = poisson_means(outputs)
        return (outputs - self.task.offset) / self.task.scale if isinstance(self.task, Regression) else outputs

    def design(self, arrays: Weights) -> Design:
        """Rebuild the design from its arrays."""
        return Design.from_arrays(self.variables, arrays, has_intercept=self.family.has_intercept)


def needs_tables_error(model: str) -> InputError:
    return InputError(f"--model {model} is for tables. Give it one with --label COLUMN, or choose a network.")


def _variable(column: ColumnEncoding, keeps_missing: bool) -> Variable:
    if column.scales:
        mean, deviation = column.scales[0]
        return Variable(column.name, center=mean, scale=deviation, keeps_missing=keeps_missing)
    # A column with one value is a tick box. Its empty cells are the other answer, and no reason to lose a row.
    is_tick_box = len(column.categories) + int(column.other) <= 1
    levels = (*column.categories, OTHER) if column.categories else ("(filled in)",)
    return Variable(column.name, levels, keeps_missing=keeps_missing or is_tick_box)
