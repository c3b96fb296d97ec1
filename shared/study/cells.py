"""Expanding a study file into cells and checked runs.

A run is named after what it computes, so a run that two cells need is computed once.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import InputError, suggest
from ..options import RunOptions
from ..storage.run_folder import Json, folder_name
from .adapter import RunAdapter
from .options import StudyOptions
from .study_file import (
    MAX_CELLS,
    Combination,
    StudyFile,
    TuneTable,
    cross,
    flatten,
    format_options,
    override_axes,
    unflatten,
)

_MAX_PROBLEMS_SHOWN = 8


@dataclass(frozen=True)
class TuningChoice:
    """One set of `values` from a tuning grid. If its `trials` score best, the cell's result is that of `run`."""

    run: str
    values: Json = field(default_factory=dict)
    trials: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class StudyCell:
    """One combination of axes under one seed. A cell that is not tuned has a single choice, without trials."""

    part: str
    labels: Json
    seed: int
    choices: list[TuningChoice]

    @property
    def trials(self) -> list[str]:
        """The runs that decide among the choices."""
        return [run for choice in self.choices for run in choice.trials]

    @property
    def runs(self) -> list[str]:
        """Every run that the cell may need."""
        return [choice.run for choice in self.choices] + self.trials

    @classmethod
    def from_json(cls, saved: Json) -> "StudyCell":
        """Restore a cell from a study's manifest."""
        choices = [TuningChoice(**choice) for choice in saved["choices"]]
        return cls(saved["part"], saved["labels"], saved["seed"], choices)


def cell_name(part: str, labels: Json) -> str:
    """Name a cell for reports, as in "federated, alpha 0.5, adam". Only a number is shown with its axis."""
    words = [part]
    for axis, label in labels.items():
        words.append(label if isinstance(label, str) else f"{axis.removeprefix('param.')} {_as_text(label)}")
    return ", ".join(filter(None, words)) or "all"


def select_cells(cells: list[StudyCell], only: list[str]) -> list[StudyCell]:
    """Return the cells that match every `--only KEY=VALUE,VALUE` filter."""
    descriptions = []
    for cell in cells:
        labels = {"part": cell.part, "seed": cell.seed} | cell.labels
        descriptions.append({key: _as_text(label) for key, label in labels.items()})
    wanted = _parse_filters(only, descriptions)
    selected = [
        cell
        for cell, description in zip(cells, descriptions, strict=True)
        if all(description.get(key) in values for key, values in wanted.items())
    ]
    if not selected:
        raise InputError(f"No cell has all of {', '.join(only)}. Leave one --only out.")
    return selected


def _parse_filters(only: list[str], descriptions: list[dict[str, str]]) -> dict[str, set[str]]:
    """Return the values that the filters allow for each key, and refuse a key or a value that no cell has."""
    wanted: dict[str, set[str]] = {}
    for text in only:
        key, _, values = (word.strip() for word in text.partition("="))
        known = list(dict.fromkeys(description[key] for description in descriptions if key in description))
        if not known:
            keys = dict.fromkeys(key for description in descriptions for key in description)
            raise InputError(f'--only takes KEY=VALUE, and the study has no "{key}". {suggest(key, keys)}')
        # A label may itself contain a comma.
        for value in [values] if values in known else map(str.strip, values.split(",")):
            if _as_text(value) not in known:
                raise InputError(f'No cell has {key} "{value}", as --only asks. {suggest(value, known)}')
            wanted.setdefault(key, set()).add(_as_text(value))
    return wanted


def _as_text(label: object) -> str:
    return str(label).removesuffix(".0")


class CellBuilder:
    """Builds the cells of a study file, and checks every run that they may need.

    Attributes:
        specs: After `build`, the spec of each run by its name.
        varied: After `build`, the names of the options that an axis or a tuning grid sets.
    """

    def __init__(
        self, adapter: RunAdapter, file: StudyFile, folder: Path, overrides: Json, options: StudyOptions
    ) -> None:
        self._adapter = adapter
        self._file = file
        self._folder = folder
        self._overrides = flatten(overrides)
        self._seed_offset = options.seed
        self._out = options.out
        self._problems: dict[str, str] = {}  # Each message, and the first cell that gave it.
        self._run_names: dict[str, str] = {}
        self.specs: dict[str, RunOptions] = {}
        self.varied: set[str] = set()

    def build(self) -> list[StudyCell]:
        """Return the cells, or raise one `InputError` that lists what is wrong with them."""
        self._check_file()
        combinations = self._combinations()
        tunings = [self._matching_tuning(combination) for combination in combinations]
        self._check_tunings_are_used(tunings)
        pairs = list(zip(combinations, tunings, strict=True))
        size = sum(len(combination.seeds) * len(self._grid(tuning)) for combination, tuning in pairs)
        if size > MAX_CELLS:
            raise InputError(f"The study has {size:,} cells and choices, over the limit of {MAX_CELLS:,}.")

        cells = []
        for combination, tuning in pairs:
            self.varied |= combination.varied | self._tuned_options(tuning)
            cells += [self._cell(combination, tuning, seed) for seed in combination.seeds]
        if self._problems:
            lines = [f"In the cell {cell}: {problem}" if cell else problem for problem, cell in self._problems.items()]
            raise InputError("\n".join(lines[:_MAX_PROBLEMS_SHOWN]))

        cell_specs = [(cell.part, cell.labels, self.specs[cell.choices[0].run]) for cell in cells]
        self._adapter.check_layout(self._file.analysis, cell_specs)
        usable = self._adapter.usable(self._file.analysis, cell_specs)
        return [cell for cell, is_usable in zip(cells, usable, strict=True) if is_usable]

    def _check_file(self) -> None:
        """Refuse an analysis or a tuning that this kind of run does not have."""
        analysis = self._file.analysis
        adapter = self._adapter
        if analysis and analysis not in adapter.analyses:
            cure = suggest(analysis, adapter.analyses) if adapter.analyses else "Leave it out."
            raise InputError(f'There is no analysis "{analysis}". {cure}')
        if self._file.tune and not adapter.can_tune:
            raise InputError(f"A {adapter.kind} run has only test scores, which must not tune it. Use an axis.")

    def _combinations(self) -> list[Combination]:
        """Return the file's combinations, with the adapter's shorthands expanded."""
        return [
            replace(combination, labels=combination.labels | labels, options=options)
            for combination in self._file.combinations(self._overrides)
            for labels, options in self._adapter.expand(combination.options, self._spec)
        ]

    def _matching_tuning(self, combination: Combination) -> TuneTable | None:
        """Return the one `[[tune]]` table that applies to a combination, if any does."""
        defaults = {name: option.default for name, option in self._adapter.spec.model_fields.items()}
        settings = defaults | combination.labels | combination.options
        matches = [
            tuning
            for tuning in self._file.tune
            if all(settings.get(key) == value for key, value in tuning.where.items()) and self._tuned_options(tuning)
        ]
        if not matches:
            return None
        cell = format_options(combination.labels)
        if len(matches) > 1:
            raise InputError(f"Two [[tune]] tables match the cell {cell}. Join their grids in one.")
        clashes = self._tuned_options(matches[0]) & combination.varied
        if clashes:
            raise InputError(
                f"The cell {cell} sets {min(clashes)}, which a [[tune]] table would replace. Narrow its where."
            )
        return matches[0]

    def _check_tunings_are_used(self, used: list[TuneTable | None]) -> None:
        """Refuse a `[[tune]]` table that matches no cell, unless an override is the reason."""
        for tuning in self._file.tune:
            overridden = tuning.where.keys() & self._overrides.keys() or not self._tuned_options(tuning)
            if tuning not in used and not overridden:
                where = format_options(tuning.where)
                raise InputError(f"No cell has {where}, as a [[tune]] table asks. Correct its `where`.")

    def _tuned_options(self, tuning: TuneTable | None) -> set[str]:
        """Return the options that the overrides leave for a tuning to choose."""
        return {key for values in self._grid(tuning) for key in values} - self._overrides.keys()

    def _grid(self, tuning: TuneTable | None) -> list[Json]:
        """Return each set of values to try. Without tuning, that is one empty set."""
        if tuning is None:
            return [{}]
        return [values for _, values in cross(override_axes(tuning.grid, self._overrides))]

    def _cell(self, combination: Combination, tuning: TuneTable | None, seed: int) -> StudyCell:
        cell = ", ".join(filter(None, [combination.part, format_options(combination.labels)]))
        choices = []
        for values in self._grid(tuning):
            trials = []
            if tuning:
                trial_options = combination.options | tuning.at | self._overrides | values
                trials = [self._run_name(trial_options, trial_seed, cell) for trial_seed in tuning.seeds]
            choices.append(TuningChoice(self._run_name(combination.options | values, seed, cell), values, trials))
        return StudyCell(combination.part, combination.labels, seed + self._seed_offset, choices)

    def _run_name(self, options: Json, seed: int, cell: str) -> str:
        """Check a run once and return its name. A problem is noted, so that all can be reported together."""
        key = json.dumps([options, seed], sort_keys=True, default=repr)
        if key not in self._run_names:
            try:
                self._run_names[key] = self._register(self._spec(options, seed))
            except InputError as error:
                self._problems.setdefault(str(error), cell)
                self._run_names[key] = ""
        return self._run_names[key]

    def _spec(self, flat_options: Json, seed: int = 0) -> RunOptions:
        options = unflatten(flat_options)
        study_wide = options.keys() & RunOptions.model_fields.keys()
        if study_wide:
            name = min(study_wide)
            cure = "List them as seeds = [0, 1], at the top." if name == "seed" else "Pass it as a flag."
            raise InputError(f"A study file cannot set {name} among a run's options. {cure}")
        # A path in the file is relative to the file, but one in a flag is relative to the working directory.
        from_flags = {name: options[name] for name in self._overrides if name in options}
        resolved = self._adapter.resolve_paths(options, self._folder) | from_flags
        # With the study's folder as `out`, a run is prepared in the same way as those already stored there.
        return self._adapter.spec.build(resolved | {"seed": seed + self._seed_offset, "out": self._out})

    def _register(self, spec: RunOptions) -> str:
        label, identity = self._adapter.identify(spec)
        # Options that are not set stay out of the name, so that adding an option to flkit renames no run.
        set_options = {key: value for key, value in sorted(identity.items()) if value is not None}
        name = folder_name(label, set_options, digits=12)
        self.specs.setdefault(name, spec)
        return name
