"""Checking rows to predict on against what a model's encoder remembers of its training rows.

New rows may be one patient or a narrow group, so the fewer they are, the more it takes to stop a prediction.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...shared.arrays import Array
from ...shared.data_problems import DataProblem, require_no_problems
from ..tables.features.encoder import Features
from ..tables.features.encodings import ColumnEncoding
from ..tables.features.moments import commonest_first, count_categories
from .categories import look_alike, quoted_against
from .numbers import Magnitude, compare_magnitudes
from .sites import known_numbers

_FEW_ROWS = 5
_MANY_ROWS = 20
_MOST_COMPARED = 20  # Unknown words per column, the commonest.


def notes_on_new_rows(
    features: Features,
    frame: pd.DataFrame,
    source: str,
    empty_at_a_site: Collection[str] = (),
    *,
    ignore_checks: bool,
) -> list[str]:
    """Refuse rows in which `check_new_rows` finds a grave problem, and return sentences on anything else unusual."""
    problems = check_new_rows(features, frame, source, empty_at_a_site)
    unseen = [
        f'Column "{column}" has a value that training never saw, and that counts for nothing, in {count:,} of the rows.'
        for column, count in features.unseen(frame).items()
    ]
    return [*require_no_problems(problems, ignore_checks=ignore_checks), *unseen]


def check_new_rows(
    features: Features, frame: pd.DataFrame, source: str, empty_at_a_site: Collection[str] = ()
) -> list[DataProblem]:
    """Return what looks wrong in rows to predict on.

    Args:
        features: The model's encoder.
        frame: The rows that get a prediction.
        source: What a message calls their table.
        empty_at_a_site: The columns without which the model has learned to predict, since a site lacked them.
    """
    found: list[DataProblem | None] = []
    for encoding, series in features.with_columns(frame) if len(frame) else ():
        if encoding.is_missing(series).all():
            # Where training had gaps too, a few rows can all have one by chance.
            too_many = len(frame) >= (_MANY_ROWS if encoding.gap else _FEW_ROWS)
            is_needed = bool(encoding.scales or encoding.categories) and encoding.name not in empty_at_a_site
            found.append(DataProblem("needed" if too_many and is_needed else "empty", encoding.name))
        elif encoding.categories:
            found.append(_check_words(encoding, series))
        elif encoding.kind == "numbers" and encoding.scales:
            found.append(_check_values(encoding, known_numbers(series)))
    return [replace(problem, source=source, in_training=False) for problem in found if problem]


def _check_words(encoding: ColumnEncoding, series: "pd.Series[Any]") -> DataProblem | None:
    rows, counts = count_categories(series)
    inputs = encoding.category_inputs
    unknown = [word for word, _ in commonest_first(counts) if word not in inputs]
    present = {inputs[word] for word in counts if word in inputs}
    lacking = [word for number, word in enumerate(encoding.categories) if number not in present]
    for word in unknown[:_MOST_COMPARED]:
        # A word that is rare here may be one of those that were too rare in training to have an input.
        if counts[word] >= 0.1 * rows and (rows >= _FEW_ROWS or not encoding.other):
            for known in lacking:
                if look_alike(word, known):
                    return DataProblem("spelling", encoding.name, quoted_against([word], [known]))
    is_translation = not present and 2 <= len(unknown) <= len(lacking)
    if is_translation and rows >= (_MANY_ROWS if encoding.other else _FEW_ROWS):
        return DataProblem("spelling", encoding.name, quoted_against(unknown, lacking))
    return None


def _check_values(encoding: ColumnEncoding, values: Array) -> DataProblem | None:
    mean, deviation = encoding.scales[0]
    if not len(values):
        return None
    # Only a column of two neighbouring whole numbers has exactly this variance for its mean.
    for low, other_code in ((0, 2), (1, 0)):
        if math.isclose(deviation**2, (mean - low) * (low + 1 - mean), rel_tol=1e-6):
            is_shifted = np.mean(values == other_code) >= 0.1 and np.isin(values, (1, other_code)).all()
            evidence = f"it has {other_code}, and training had only {low} and {low + 1}"
            return DataProblem("codes", encoding.name, evidence) if is_shifted else None
    if len(values) >= _FEW_ROWS and np.mean(values == 0) > 0.9 and mean > max(5, 3.5 * deviation):
        return DataProblem("zeros", encoding.name, f"its values are 0, against about {mean:.3g}")
    if not values.any():
        return None
    kind = _compare_narrow(values, mean, deviation) if deviation < abs(mean) else _compare_wide(values, mean, deviation)
    if not kind:
        return None
    return DataProblem(kind, encoding.name, f"its mean is {_rounded(values.mean())}, against {_rounded(mean)}")


def _compare_narrow(values: Array, mean: float, deviation: float) -> str | None:
    """Compare values with a column that keeps to one side of zero, and so is taken to be log-normal."""
    variance = math.log1p((deviation / mean) ** 2)
    usual = Magnitude(math.log(abs(mean)) - variance / 2, math.sqrt(variance))
    own = Magnitude.of(values)
    kind = compare_magnitudes(own, usual)
    if not kind or (own.count >= _MANY_ROWS and own.spread > usual.spread / 2):
        return kind
    # A few rows, or a narrow group, may come from a tail that is longer than a log-normal one.
    distance = abs(own.level - usual.level)
    is_outside = abs(math.exp(own.level) - abs(mean)) > 3.5 * deviation
    is_code = own.count >= _FEW_ROWS and len(np.unique(values)) == 1
    if is_outside and not is_code and distance > max(math.log(5), 6 * usual.spread):
        return "units"
    if own.count >= _FEW_ROWS and kind == "units":
        return kind if is_outside and own.spread > usual.spread / 2 else "size"
    return "size" if is_outside else None


def _compare_wide(values: Array, mean: float, deviation: float) -> str | None:
    """Compare values with a column that has many zeros, a long tail or both signs. Only a huge factor shows there."""
    size = math.hypot(mean, deviation)
    sizes = np.abs(values[values != 0])
    if np.median(sizes) > 25 * size:
        return "units" if len(sizes) >= _FEW_ROWS else "size"
    if len(np.unique(sizes)) >= _MANY_ROWS and 25 * np.quantile(sizes, 0.95) < size:
        return "units" if 25 * sizes.max() < size else "size"
    return None


def _rounded(number: float) -> str:
    return np.format_float_positional(number, precision=3, fractional=False, trim="-")
