"""Carrying out a study in its folder: check every cell, run what is missing, and report."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from ..errors import FlkitError, InputError
from ..parallel.cluster import require_cluster
from ..storage.run_folder import MANIFEST, SUMMARY, Json, RunFolder, claim, folder_name
from .cells import Cell, Planner, selected
from .design import Design
from .options import StudyOptions
from .result import Study
from .schedule import Schedule
from .status import Ledger
from .subject import SCRATCH, Subject, Unfold

Outcome = TypeVar("Outcome", bound=Study)


def run_study(
    subject: Subject, path: Path, given: dict[str, Any], result: type[Outcome], unfold: Unfold | None = None
) -> Outcome:
    """`given` has the study's own options, and those of a run, which override the file."""
    given = {name: value for name, value in given.items() if value is not None}
    options = StudyOptions.build({name: v for name, v in given.items() if name in StudyOptions.model_fields})
    overrides = {
        name: subject.spec.typed(name, v) for name, v in given.items() if name not in StudyOptions.model_fields
    }
    if options.ray:
        require_cluster(options.ray)
    design = Design.read(path, quick=options.quick)
    planner = Planner(subject, design, path.absolute().parent, overrides, options.seed)
    cells = result.needed(design.analysis, planner.cells(unfold), planner.specs)
    due = selected(cells, options.only)
    details = {
        "title": design.title or path.stem,
        "analysis": design.analysis,
        "quick": options.quick,
        "cells": [asdict(cell) for cell in cells],
    }
    label = path.stem + "-quick" * options.quick
    runs = _runs(cells)
    out = options.out or Path("runs") / folder_name(label, {"runs": sorted(runs)})
    if options.dry_run:
        if RunFolder(out).has(MANIFEST):
            _require_extension(out, RunFolder(out).manifest(result.kind), runs)
        Schedule(subject, options, due, planner.specs, RunFolder(out)).announce()
        return result(out, details)
    with claim(out, kind=result.kind, label=label, identity={"quick": options.quick}, details=details) as folder:
        _require_extension(out, folder.manifest(), runs)
        folder.write_json(MANIFEST, folder.manifest() | details)
        if not options.out:
            _inherit(folder, runs)
        subject.write_report_data(next(iter(planner.specs.values())), design.analysis, folder.path)
        Schedule(subject, options, due, planner.specs, folder).run()
        study = result(folder.path)
        folder.write_json(SUMMARY, study.summary)
        if study.summary["status"] == "finished":
            shutil.rmtree(folder.path / SCRATCH, ignore_errors=True)
        if options.report:
            study.write_report()
    if not study.summary["counts"]["finished"]:
        first = study.summary["cells"][cells.index(due[0])]
        raise FlkitError(f"No cell of the study in {out} finished. The first: {first['message']}")
    return study


def _runs(cells: Iterable[Cell]) -> set[str]:
    return {run for cell in cells for run in cell.runs}


def _require_extension(out: Path, manifest: Json, runs: set[str]) -> None:
    if not runs >= _runs(map(Cell.from_json, manifest["cells"])):
        raise InputError(
            f"{out} holds another study: some of its runs are not in this one, or their data or code has changed. "
            "Choose another --out."
        )


def _inherit(folder: RunFolder, runs: set[str]) -> None:
    """Copy what earlier forms of the study have finished, so that an edit to its file costs only the new runs."""
    for earlier in folder.path.parent.glob(f"{folder.path.name.rpartition('-')[0]}-*"):
        ledger = Ledger(RunFolder(earlier))
        for run in runs:
            target = Ledger(folder).files(run).path
            if not target.exists() and ledger.status(run) == "finished":
                draft = target.with_name(f".{run}.part")
                with suppress(OSError):  # Then the run is computed.
                    shutil.copytree(ledger.files(run).path, draft, dirs_exist_ok=True).rename(target)
