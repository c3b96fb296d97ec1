"""Running a study in its folder: check every cell, execute the runs that are missing, and write the report."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import FlkitError, InputError
from ..options import RunOptions
from ..parallel.cluster import joined_cluster, require_cluster
from ..progress import ProgressDisplay
from ..storage.run_folder import MANIFEST, SUMMARY, Json, RunFolder, announce_stored_result, claim, folder_name
from .adapter import SCRATCH, RunAdapter
from .cells import CellBuilder, StudyCell, select_cells
from .executors import RayExecutor, all_prefer_bf16
from .options import StudyOptions
from .outcomes import RunOutcomes
from .precision import choose_precisions
from .result import StudyResult
from .scheduler import Scheduler
from .study_file import StudyFile


def run_study[ResultType: StudyResult](
    adapter: RunAdapter, path: Path, given: dict[str, Any], result_class: type[ResultType]
) -> ResultType:
    """Run or resume the study in the file at `path`, and return it as a `result_class`.

    `given` has the fields of `StudyOptions`, and any options of a run, which override the file.
    """
    options, overrides = _split_options(adapter, given)
    if options.ray:
        require_cluster(options.ray)
        adapter.on_cluster = True
    file = StudyFile.read(path, quick=options.quick)
    builder = CellBuilder(adapter, file, path.absolute().parent, overrides, options)
    cells = builder.build()
    selected = select_cells(cells, options.only)
    specs = {run: builder.specs[run] for run in _run_names(cells)}

    details = {
        "title": file.title or path.stem,
        "analysis": file.analysis,
        "quick": options.quick,
        "cells": [asdict(cell) for cell in cells],
    }
    label = f"{path.stem}-quick" if options.quick else path.stem
    out = options.out or Path("runs") / folder_name(label, {"runs": sorted(specs)})
    if options.dry_run:
        folder = RunFolder(out)
        if folder.has(MANIFEST):
            _require_extension(out, folder.manifest(result_class.kind), specs)
        Scheduler(adapter, options, selected, specs, folder).announce()
        return result_class(out, details)

    with claim(out, kind=result_class.kind, label=label, identity={"quick": options.quick}, details=details) as folder:
        _require_extension(out, folder.manifest(), specs)
        was_complete = _is_complete(result_class(folder.path), specs)
        with _cluster(adapter, options, specs) as cluster:
            ask = cluster.all_prefer_bf16 if cluster else partial(all_prefer_bf16, adapter)
            is_axis = "precision" in builder.varied
            precisions = choose_precisions(adapter, specs, RunOutcomes(folder), ask, is_axis=is_axis)
            folder.write_json(MANIFEST, folder.manifest() | details)
            if not options.out:
                _copy_earlier_runs(folder, precisions)
            adapter.write_report_data(next(iter(builder.specs.values())), file.analysis, folder.path)
            Scheduler(adapter, options, selected, specs, folder).run(precisions, cluster)
        study = result_class(folder.path)
        folder.write_json(SUMMARY, study.summary)
        if was_complete:
            announce_stored_result(folder)
        if study.summary["status"] == "finished":
            shutil.rmtree(folder.path / SCRATCH, ignore_errors=True)
        if options.report:
            study.write_report()

    if not study.summary["counts"]["finished"]:
        first = study.summary["cells"][cells.index(selected[0])]
        raise FlkitError(f"No cell of the study in {out} finished. The first: {first['message']}")
    return study


def _split_options(adapter: RunAdapter, given: dict[str, Any]) -> tuple[StudyOptions, Json]:
    """Separate the study's own options from those that override its runs."""
    own = {}
    overrides = {}
    for name, value in given.items():
        if name in StudyOptions.model_fields:
            own[name] = value
        elif value is not None:
            overrides[name] = adapter.spec.parse_number(name, value)
    return StudyOptions.build(own), overrides


@contextmanager
def _cluster(
    adapter: RunAdapter, options: StudyOptions, specs: Mapping[str, RunOptions]
) -> Iterator[RayExecutor | None]:
    """Connect to the Ray cluster that the options name, if they name one."""
    if not options.ray:
        yield None
        return
    with joined_cluster(options.ray) as ray:
        executor = RayExecutor(ray, adapter)
        executor.warn_if_waiting(list(specs.values()), ProgressDisplay(options.progress).say)
        yield executor


def _is_complete(stored: StudyResult, runs: Iterable[str]) -> bool:
    """Return whether a stored study has exactly these runs, and none that is left to do or to try again."""
    counts = stored.summary["counts"]
    return set(_run_names(stored.cells)) == set(runs) and not counts["unfinished"] and not counts["failed"]


def _run_names(cells: Iterable[StudyCell]) -> list[str]:
    return list(dict.fromkeys(run for cell in cells for run in cell.runs))


def _require_extension(out: Path, manifest: Json, runs: Iterable[str]) -> None:
    """Refuse a folder whose stored study has any run that this one lacks."""
    stored_runs = _run_names(map(StudyCell.from_json, manifest["cells"]))
    if not set(runs).issuperset(stored_runs):
        raise InputError(
            f"{out} holds another study: some of its runs are not in this one, or their data or code has changed. "
            "Choose another --out."
        )


def _copy_earlier_runs(folder: RunFolder, precisions: Mapping[str, str]) -> None:
    """Copy the runs that earlier versions of the file have finished, so that an edit costs only the new runs."""
    label = folder.path.name.rpartition("-")[0]
    for earlier_path in folder.path.parent.glob(f"{label}-*"):
        earlier = RunOutcomes(RunFolder(earlier_path))
        for run, precision in precisions.items():
            target = RunOutcomes(folder).folder(run).path
            if target.exists() or earlier.status(run) != "finished" or earlier.precision(run) not in (None, precision):
                continue
            draft = target.with_name(f".{run}.part")
            with suppress(OSError):  # The run is then computed instead.
                shutil.copytree(earlier.folder(run).path, draft, dirs_exist_ok=True).rename(target)
