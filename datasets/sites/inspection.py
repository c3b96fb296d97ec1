"""Checking and describing the sites of a simulation, as each real site does for itself."""

import numpy as np
import pandas as pd

from ...shared.arrays import Rows
from ...shared.data_problems import DataProblem
from ...shared.storage.run_folder import Json
from ..checks.sites import EncodedRows, Outcomes, SiteCheck, check_sites, sampled
from ..dataset import Dataset
from ..tables.features.encoder import Features
from ..tables.features.moments import ColumnStatistics
from .populations import ALL_SITES, MOST_SITES, measure_population, population_record

_FEWEST_CHECKED = 5  # The training rows of a site. With fewer, no check can find anything.


def site_problems(data: Dataset, frame: pd.DataFrame, frame_rows: Rows, about: Json) -> list[DataProblem]:
    """Check each site against the others. Row i of `data` is row `frame_rows[i]` of `frame`."""
    if not data.site_assignment:
        return []
    by_site = [sampled(train) for train in data.site_assignment.rows_by_site(data.rows["train"])]
    encoded = EncodedRows.of(frame.iloc[frame_rows[np.concatenate(by_site)]], Features.from_json(about["features"]))
    checks = []
    start = 0
    for site, rows in zip(data.sites, by_site, strict=True):
        if len(rows) >= _FEWEST_CHECKED:
            outcomes = Outcomes.of(data.task, data.labels[rows], about)
            checks.append(SiteCheck(site, encoded.part(slice(start, start + len(rows))), outcomes))
        start += len(rows)
    return check_sites(checks)


def site_populations(data: Dataset, frame: pd.DataFrame, frame_rows: Rows, about: Json) -> list[Json]:
    """Describe the largest sites and all rows together. The arguments are those of `site_problems`."""

    def measure(rows: Rows) -> dict[str, ColumnStatistics]:
        return measure_population(frame.iloc[frame_rows[rows]], data.labels[rows], data.task, about)

    used = np.sort(np.concatenate(list(data.rows.values())))
    if len(data.sites) < 2 or not data.site_assignment:
        return [population_record("all rows", measure(used), data.task, about)]
    by_site = data.site_assignment.rows_by_site(used)
    largest = sorted(sorted(range(len(by_site)), key=lambda site: -len(by_site[site]))[:MOST_SITES])
    parts = [(data.sites[site], measure(by_site[site])) for site in largest if len(by_site[site])]
    if len(by_site) > MOST_SITES:
        parts.append((f"all {len(by_site):,} sites", measure(used)))
    else:
        pooled = {column: ColumnStatistics.pool([own[column] for _, own in parts]) for column in parts[0][1]}
        parts.append((ALL_SITES, pooled))
    return [population_record(name, statistics, data.task, about) for name, statistics in parts]
