"""From a design to checked runs. A run is named by what it computes, so one that stands in two cells is one run."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..options import RunOptions
from ..storage.run_folder import Json, folder_name
from .design import MOST_CELLS, Design, Point, Tuning, crossed, flat, listed, nested, overridden
from .subject import Subject, Unfold

_MOST_PROBLEMS = 8


@dataclass(frozen=True)
class Choice:
    """The cell is `run` if these `values` do best in their `trials`."""

    run: str
    values: Json = field(default_factory=dict)
    trials: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cell:
    """One combination of axes under one seed. It has a single choice, unless it is tuned."""

    part: str
    labels: Json
    seed: int
    choices: list[Choice]

    @property
    def trials(self) -> list[str]:
        return [run for choice in self.choices for run in choice.trials]

    @property
    def runs(self) -> list[str]:
        return [choice.run for choice in self.choices] + self.trials

    @classmethod
    def from_json(cls, saved: Json) -> "Cell":
        return cls(saved["part"], saved["labels"], saved["seed"], [Choice(**choice) for choice in saved["choices"]])


def cell_name(part: str, labels: Json) -> str:
    """A word speaks for itself, and a number needs its axis."""
    words = [
        v if isinstance(v, str) else f"{axis.removeprefix('param.')} {v}".removesuffix(".0")
        for axis, v in labels.items()
    ]
    return ", ".join(filter(None, [part, *words])) or "all"


def selected(cells: list[Cell], only: list[str]) -> list[Cell]:
    """The cells that have one of the values of each key in `only`."""
    shown = [{key: _spelt(v) for key, v in ({"part": c.part, "seed": c.seed} | c.labels).items()} for c in cells]
    wanted: dict[str, set[str]] = {}
    for text in only:
        key, _, values = (word.strip() for word in text.partition("="))
        if not (known := list(dict.fromkeys(labels[key] for labels in shown if key in labels))):
            keys = dict.fromkeys(key for labels in shown for key in labels)
            raise InputError(f'--only takes KEY=VALUE, and the study has no "{key}". {suggest(key, keys)}')
        for value in [values] if values in known else map(str.strip, values.split(",")):
            if _spelt(value) not in known:
                raise InputError(f'No cell has {key} "{value}", as --only asks. {suggest(value, known)}')
            wanted.setdefault(key, set()).add(_spelt(value))
    found = [cell for cell, own in zip(cells, shown, strict=True) if all(own.get(k) in wanted[k] for k in wanted)]
    if not found:
        raise InputError(f"No cell has all of {', '.join(only)}. Leave one --only out.")
    return found


def _spelt(value: object) -> str:
    return str(value).removesuffix(".0")


class Planner:
    """`specs` gathers every run that the study can come to need."""

    def __init__(self, subject: Subject, design: Design, home: Path, overrides: Json, first_seed: int) -> None:
        self._subject = subject
        self._design = design
        self._home = home
        self._fixed = flat(overrides)
        self._first_seed = first_seed
        self._problems: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self.specs: dict[str, RunOptions] = {}

    def cells(self, unfold: Unfold | None = None) -> list[Cell]:
        """Raises one error with all that is wrong."""
        design = self._design
        subject = self._subject
        if design.analysis and design.analysis not in subject.analyses:
            choices = suggest(design.analysis, subject.analyses) if subject.analyses else "Leave it out."
            raise InputError(f'There is no analysis "{design.analysis}". {choices}')
        if design.tune and not subject.can_tune:
            raise InputError(f"A {subject.kind} run has only test scores, which must not tune it. Use an axis.")
        points = design.points(self._fixed)
        if unfold:
            points = [
                replace(point, labels=point.labels | labels, options=options)
                for point in points
                for labels, options in unfold(point.options, lambda flat: self._spec(nested(flat), self._first_seed))
            ]
        tunings = [self._tuning(point) for point in points]
        if idle := [t for t in design.tune if t not in tunings and not self._replaced(t)]:
            raise InputError(f"No cell has {listed(idle[0].where)}, as a [[tune]] table asks. Mend its where.")
        size = sum(len(p.seeds) * len(self._grid(t)) for p, t in zip(points, tunings, strict=True))
        if size > MOST_CELLS:
            raise InputError(f"The study has {size:,} cells and choices, over the limit of {MOST_CELLS:,}.")
        cells = [self._cell(p, t, seed) for p, t in zip(points, tunings, strict=True) for seed in p.seeds]
        if self._problems:
            lines = [f"In the cell {at}: {problem}" if at else problem for problem, at in self._problems.items()]
            raise InputError("\n".join(lines[:_MOST_PROBLEMS]))
        subject.check(design.analysis, [(c.part, c.labels, self.specs[c.choices[0].run]) for c in cells])
        return cells

    def _tuning(self, point: Point) -> Tuning | None:
        defaults = {name: option.default for name, option in self._subject.spec.model_fields.items()}
        known = defaults | point.labels | point.options
        found = [t for t in self._design.tune if all(known.get(key) == value for key, value in t.where.items())]
        found = [t for t in found if self._tried(t)]
        if len(found) > 1:
            raise InputError(f"Two [[tune]] tables match the cell {listed(point.labels)}. Join their grids in one.")
        if found and (own := sorted(self._tried(found[0]) & point.varied)):
            place = listed(point.labels)
            raise InputError(f"The cell {place} sets {own[0]}, which a [[tune]] table would replace. Narrow its where.")
        return found[0] if found else None

    def _tried(self, tuning: Tuning) -> set[str]:
        """The options that are left for it to choose."""
        return {key for values in self._grid(tuning) for key in values} - self._fixed.keys()

    def _replaced(self, tuning: Tuning) -> bool:
        return bool(tuning.where.keys() & self._fixed.keys()) or not self._tried(tuning)

    def _grid(self, tuning: Tuning | None) -> list[Json]:
        return [values for _, values in crossed(overridden(tuning.grid if tuning else {}, self._fixed))]

    def _cell(self, point: Point, tuning: Tuning | None, seed: int) -> Cell:
        choices = []
        place = ", ".join(filter(None, [point.part, listed(point.labels)]))
        for values in self._grid(tuning):
            trial = point.options | (tuning.at if tuning else {}) | self._fixed | values
            trials = [self._run(trial, trial_seed, place) for trial_seed in (tuning.seeds if tuning else [])]
            choices.append(Choice(self._run(point.options | values, seed, place), values, trials))
        return Cell(point.part, point.labels, seed + self._first_seed, choices)

    def _run(self, options: Json, seed: int, place: str) -> str:
        key = json.dumps([options, seed], sort_keys=True, default=repr)
        if key not in self._names:
            try:
                self._names[key] = self._check(nested(options), seed + self._first_seed)
            except InputError as error:
                # The same problem in many cells is told once.
                self._problems.setdefault(str(error), place)
                self._names[key] = ""
        return self._names[key]

    def _spec(self, options: dict[str, Any], seed: int) -> RunOptions:
        if barred := sorted(options.keys() & RunOptions.model_fields.keys()):
            cure = "List them as seeds = [0, 1], at the top." if barred[0] == "seed" else "Pass it as a flag."
            raise InputError(f"A study file cannot set {barred[0]} among a run's options. {cure}")
        # A flag's path is from the working directory, and a file's from the file.
        located = self._subject.locate(options, self._home) | {k: options[k] for k in self._fixed if k in options}
        return self._subject.spec.build(located | {"seed": seed})

    def _check(self, options: dict[str, Any], seed: int) -> str:
        spec = self._spec(options, seed)
        label, identity = self._subject.identify(spec)
        # Options that are not set stay out of the name, so that a study outlives the adding of new ones.
        name = folder_name(label, {key: v for key, v in sorted(identity.items()) if v is not None}, digits=12)
        self.specs.setdefault(name, spec)
        return name
