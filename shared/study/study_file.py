"""Reading a study's TOML file, and crossing its axes.

Options are flat in this module: `param.mu` is one key. `unflatten` restores the form that a spec takes.
"""

import itertools
import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, ValidationError
from pydantic_core import ErrorDetails

from ..errors import InputError, suggest
from ..storage.run_folder import Json
from ..storage.text import read_text

MAX_CELLS = 10_000
# A study's tables have these columns besides one per axis, so no axis may take their names.
_RESERVED_COLUMNS = ("part", "seed", "seeds", "round", "status", "tuned", "message", "run", "labels", "measures")


def flatten(table: Mapping[str, Any]) -> Json:
    """Turn `{"param": {"mu": 1}}` into `{"param.mu": 1}`, and a flag's spelling into the option's name."""
    options: Json = {}
    for key, value in table.items():
        if isinstance(value, dict):
            options |= {f"{key}.{inner_key}": inner_value for inner_key, inner_value in value.items()}
        else:
            options[key] = value
    return {_option_name(key): value for key, value in options.items()}


def unflatten(options: Json) -> Json:
    """Turn `{"param.mu": 1}` back into `{"param": {"mu": 1}}`."""
    tree: Json = {key: value for key, value in options.items() if "." not in key}
    for key, value in options.items():
        name, dot, inner_key = key.partition(".")
        if dot and isinstance(tree.setdefault(name, {}), dict):
            tree[name][inner_key] = value
    return tree


def format_options(options: Json) -> str:
    """Format options as "alpha=0.5, mu=1"."""
    return ", ".join(f"{key.removeprefix('param.')}={value}" for key, value in options.items())


def _option_name(key: str) -> str:
    name, dot, inner_key = key.partition(".")
    return name.replace("-", "_") + dot + inner_key


def _check_axes(axes: Json) -> Json:
    for name, values in axes.items():
        if name in ("seed", "seeds"):
            raise ValueError(f"cannot be called {name}. List them as seeds = [0, 1], at the top")
        if name in _RESERVED_COLUMNS:
            raise ValueError(f"cannot be called {name}")
        if not isinstance(values, list) or not values:
            raise ValueError(f"must give {name} a list of values")
    return axes


def _check_seeds(seeds: list[int]) -> list[int]:
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError("must list one or more seeds, each once")
    return seeds


FlatOptions = Annotated[Json, AfterValidator(flatten)]
AxisValues = Annotated[FlatOptions, AfterValidator(_check_axes)]
Seeds = Annotated[list[StrictInt], AfterValidator(_check_seeds)]


class _TomlTable(BaseModel):
    """A table of a study file, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class PartTable(_TomlTable):
    """A `[parts.NAME]` table: options for all its cells, axes to cross, and seeds."""

    seeds: Seeds | None = None
    base: FlatOptions = Field(default_factory=dict)
    axes: AxisValues = Field(default_factory=dict)


class TuneTable(_TomlTable):
    """A `[[tune]]` table. A cell that matches `where` takes the best values of `grid`, tried with the options `at`."""

    where: FlatOptions = Field(default_factory=dict)
    grid: AxisValues = Field(min_length=1)
    at: FlatOptions = Field(default_factory=dict)
    seeds: Seeds = Field(default_factory=lambda: [100])


@dataclass(frozen=True)
class Combination:
    """One value from each axis of a part. It becomes one cell per seed.

    Attributes:
        labels: What reports show for each axis.
        options: All options of the run.
        varied: The names of the options that the axes set.
    """

    part: str
    labels: Json
    options: Json
    varied: set[str]
    seeds: list[int]


class StudyFile(PartTable):
    """A whole study file. Its own `base`, `axes` and `seeds` apply to every part."""

    title: str = ""
    analysis: str = ""
    parts: dict[str, PartTable] = Field(default_factory=dict)
    tune: list[TuneTable] = Field(default_factory=list)

    @classmethod
    def read(cls, path: Path, *, quick: bool) -> Self:
        """Read and validate a file. With `quick`, its `[quick]` table is merged over the rest."""
        try:
            content = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None
        quick_changes = content.pop("quick", None)
        if not content:
            raise InputError(f"{path} describes no study. Give it [base], [axes] and seeds.")
        if quick and not isinstance(quick_changes, dict):
            raise InputError(f"{path} has no [quick] table, which says what a small version changes. Add one.")
        try:
            return cls.model_validate(_merge(content, quick_changes) if quick else content)
        except ValidationError as error:
            raise InputError("\n".join(f"In {path}, {_explain(problem)}" for problem in error.errors())) from None

    def combinations(self, overrides: Json) -> list[Combination]:
        """Cross the axes of every part. The command's `overrides` hold in all combinations."""
        combinations = []
        for name, part in (self.parts or {"": PartTable()}).items():
            axes = override_axes(self.axes | part.axes, overrides)
            seeds = part.seeds or self.seeds or [0]
            count = math.prod(map(len, axes.values())) * len(seeds)
            if count > MAX_CELLS:
                raise InputError(f"The axes and seeds make {count:,} cells, over the limit of {MAX_CELLS:,}.")
            for labels, axis_options in cross(axes):
                options = self.base | part.base | axis_options | overrides
                combinations.append(Combination(name, labels, options, set(axis_options), seeds))
        return combinations


def override_axes(axes: Json, overrides: Json) -> Json:
    """Replace each axis that is named like an override by that one value.

    Overriding an option that an axis of another name sets is refused, since that axis's labels would be untrue.
    """
    axes = {axis: [overrides[axis]] if axis in overrides else values for axis, values in axes.items()}
    for option, axis in _axis_by_option(axes).items():
        if option in overrides and option != axis:
            raise InputError(f"The axis {axis} sets {option}, so that cannot be overridden. Change the study file.")
    return axes


def cross(axes: Json) -> Iterator[tuple[Json, Json]]:
    """Yield the labels and the options of every combination of the axes' values."""
    parsed_axes = []
    for axis, values in axes.items():
        parsed = [_parse_axis_value(axis, value) for value in values]
        labels = [label for label, _ in parsed]
        if len(set(labels)) < len(labels):
            raise InputError(f"The axis {axis} has {max(labels, key=labels.count)} twice. Give each value once.")
        parsed_axes.append(parsed)

    for combination in itertools.product(*parsed_axes):
        label_by_axis = {}
        options: Json = {}
        for axis, (label, axis_options) in zip(axes, combination, strict=True):
            label_by_axis[axis] = label
            options |= axis_options
        yield label_by_axis, options


def _axis_by_option(axes: Json) -> dict[str, str]:
    """Find the axis that sets each option, and refuse two axes that set the same."""
    axis_by_option: dict[str, str] = {}
    for axis, values in axes.items():
        for value in values:
            _, options = _parse_axis_value(axis, value)
            for option in options:
                first_axis = axis_by_option.setdefault(option, axis)
                if first_axis != axis:
                    raise InputError(f"The axes {first_axis} and {axis} both set {option}. Leave it to one.")
    return axis_by_option


def _parse_axis_value(axis: str, value: Any) -> tuple[Any, Json]:
    """Return the label and the options of one value on an axis. A table sets several options, and may have a label."""
    if isinstance(value, int | float | str):
        return value, {axis: value}
    if not isinstance(value, dict):  # A list, or a class that was passed from Python.
        return str(getattr(value, "__name__", value)), {axis: value}
    options = flatten(value)
    label = options.pop("label", None)
    if not label:
        other_options = format_options({key: setting for key, setting in options.items() if key != axis})
        label = ", ".join(filter(None, [str(options.get(axis, "")), other_options])) or "default"
    return str(label), options


def _merge(table: Json, changes: Json) -> Json:
    """Return `table` with `changes` applied at every depth."""
    merged = dict(table)
    for key, change in changes.items():
        both_are_tables = isinstance(change, dict) and isinstance(table.get(key), dict)
        merged[key] = _merge(table[key], change) if both_are_tables else change
    return merged


def _explain(problem: ErrorDetails) -> str:
    """Word one of pydantic's errors in the terms of a TOML file."""
    keys = [str(key) for key in problem["loc"] if not isinstance(key, int)]
    location = ".".join(keys)
    if problem["type"] == "extra_forbidden":
        table: type[BaseModel] = StudyFile
        if len(keys) > 1:
            table = PartTable if keys[0] == "parts" else TuneTable
        return f'"{location}" is unknown. {suggest(keys[-1], table.model_fields)} Run options go under base.'
    complaint = problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
    complaint = complaint.replace("Field required", "is required").replace("dictionary", "table")
    return f"{location} {complaint}."
