"""A study file, and the cells that it stands for. Options are flat here: `param.mu` is one key."""

import itertools
import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, ValidationError

from ..errors import InputError, suggest
from ..storage.run_folder import Json
from ..storage.text import read_text

MOST_CELLS = 10_000
# These stand beside the axes in a study's tables.
_COLUMNS = ("part", "seed", "seeds", "round", "status", "tuned", "message", "run", "labels", "measures")


def flat(table: Mapping[str, Any]) -> Json:
    options: Json = {}
    for key, value in table.items():
        inner = {f"{key}.{name}": v for name, v in value.items()} if isinstance(value, dict) else {key: value}
        options |= inner
    return {_option_name(key): value for key, value in options.items()}


def _option_name(key: str) -> str:
    """A file may spell an option as its flag does."""
    name, dot, inner = key.partition(".")
    return name.replace("-", "_") + dot + inner


def _lists(table: Json) -> Json:
    for name, values in table.items():
        if name in _COLUMNS:
            raise ValueError(
                f"cannot be called {name}" + ". List them as seeds = [0, 1], at the top" * ("seed" in name)
            )
        if not isinstance(values, list) or not values:
            raise ValueError(f"must give {name} a list of values")
    return table


def _distinct(seeds: list[int]) -> list[int]:
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError("must list one or more seeds, each once")
    return seeds


Values = Annotated[Json, AfterValidator(flat)]
Axes = Annotated[Values, AfterValidator(_lists)]
Seeds = Annotated[list[StrictInt], AfterValidator(_distinct)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Part(_Table):
    seeds: Seeds | None = None
    base: Values = Field(default_factory=dict)
    axes: Axes = Field(default_factory=dict)


class Tuning(_Table):
    """A cell that matches `where` takes the best values of `grid`, as tried with the options in `at`."""

    where: Values = Field(default_factory=dict)
    grid: Axes = Field(min_length=1)
    at: Values = Field(default_factory=dict)
    seeds: Seeds = Field(default_factory=lambda: [100])


@dataclass(frozen=True)
class Point:
    """One combination of a part's axes. `labels` has what to show for each, and `varied` the options that they set."""

    part: str
    labels: Json
    options: Json
    varied: set[str]
    seeds: list[int]


class Design(Part):
    title: str = ""
    analysis: str = ""
    parts: dict[str, Part] = Field(default_factory=dict)
    tune: list[Tuning] = Field(default_factory=list)

    @classmethod
    def read(cls, path: Path, *, quick: bool) -> Self:
        try:
            content = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None
        small = content.pop("quick", None)
        if not content:
            raise InputError(f"{path} describes no study. Give it [base], [axes] and seeds.")
        if quick and not isinstance(small, dict):
            raise InputError(f"{path} has no [quick] table, which says what a small version changes. Add one.")
        try:
            return cls.model_validate(_merged(content, small) if quick else content)
        except ValidationError as error:
            raise InputError("\n".join(f"In {path}, {_explain(problem)}" for problem in error.errors())) from None

    def points(self, fixed: Json) -> list[Point]:
        """An override holds everywhere, and takes the place of an axis of its name."""
        points = []
        for name, part in (self.parts or {"": Part()}).items():
            axes = overridden(self.axes | part.axes, fixed)
            seeds = part.seeds or self.seeds or [0]
            if (count := math.prod(map(len, axes.values())) * len(seeds)) > MOST_CELLS:
                raise InputError(f"The axes and seeds make {count:,} cells, over the limit of {MOST_CELLS:,}.")
            points += [
                Point(name, labels, self.base | part.base | o | fixed, set(o), seeds) for labels, o in crossed(axes)
            ]
        return points


def overridden(axes: Json, fixed: Json) -> Json:
    """An override takes the place of an axis of its name. On any other it would leave the labels untrue."""
    axes = {axis: [fixed[axis]] if axis in fixed else values for axis, values in axes.items()}
    for key, axis in _setters(axes).items():
        if key in fixed and key != axis:
            raise InputError(f"The axis {axis} sets {key}, so that cannot be overridden. Change the study file.")
    return axes


def _setters(axes: Json) -> dict[str, str]:
    """The axis that sets each option."""
    setters: dict[str, str] = {}
    for axis, values in axes.items():
        for key in (key for value in values for key in _step(axis, value)[1]):
            if setters.setdefault(key, axis) != axis:
                raise InputError(f"The axes {setters[key]} and {axis} both set {key}. Leave it to one.")
    return setters


def crossed(axes: Json) -> Iterator[tuple[Json, Json]]:
    """The labels and the options of every combination."""
    steps = [[_step(axis, value) for value in values] for axis, values in axes.items()]
    for axis, labels in zip(axes, ([label for label, _ in step] for step in steps), strict=True):
        if len(set(labels)) < len(labels):
            raise InputError(f"The axis {axis} has {max(labels, key=labels.count)} twice. Give each value once.")
    for combination in itertools.product(*steps):
        shown = dict(zip(axes, (label for label, _ in combination), strict=True))
        yield shown, {key: value for _, options in combination for key, value in options.items()}


def nested(options: Json) -> Json:
    """As a spec takes them."""
    tree: Json = {key: value for key, value in options.items() if "." not in key}
    for key, value in options.items():
        name, dot, inner = key.partition(".")
        if dot and isinstance(tree.setdefault(name, {}), dict):
            tree[name][inner] = value
    return tree


def listed(options: Json) -> str:
    return ", ".join(f"{key.removeprefix('param.')}={value}" for key, value in options.items())


def _step(axis: str, value: Any) -> tuple[Any, Json]:
    """A table on an axis sets several options at once, and may give itself a label."""
    if not isinstance(value, dict):
        plain = isinstance(value, int | float | str)
        return value if plain else str(getattr(value, "__name__", value)), {axis: value}
    options = flat(value)
    label = options.pop("label", None)
    rest = listed({key: v for key, v in options.items() if key != axis})
    return str(label or ", ".join(filter(None, [str(options.get(axis, "")), rest])) or "default"), options


def _merged(table: Json, changes: Json) -> Json:
    both = {key for key in changes if isinstance(changes[key], dict) and isinstance(table.get(key), dict)}
    return table | changes | {key: _merged(table[key], changes[key]) for key in both}


def _explain(problem: Any) -> str:
    place = [str(step) for step in problem["loc"] if not isinstance(step, int)]
    if problem["type"] == "extra_forbidden":
        table: type[BaseModel] = Design if len(place) == 1 else Part if place[0] == "parts" else Tuning
        return f'"{".".join(place)}" is unknown. {suggest(place[-1], table.model_fields)} Run options go under base.'
    complaint = problem["msg"].removeprefix("Input ").removeprefix("Value error, ").replace("Field req", "is req")
    return f"{'.'.join(place)} {complaint.replace('dictionary', 'table')}."
