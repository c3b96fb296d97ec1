"""Simulating a federation from tables: which site holds each row, its split, and the inputs that the sites agree on.

Wherever the sites could form a real federation, each splits its rows and shares its statistics exactly as under `join`,
so that the simulation predicts the deployment. Otherwise they are split jointly and withhold nothing. That is so where
a site is too small, or where one table has a patient at several sites.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...shared.arrays import Array, Rows
from ...shared.errors import InputError
from ...shared.options import expanded
from ...shared.storage.run_folder import Json
from ..dataset import MOST_BYTES, SPLITS, Dataset, RawData, SiteAssignment, TableOrigin
from ..images.builtin import BUILT_IN
from ..images.formats import ARRAY_READERS
from ..spec import MOST_CLIENTS, DataSpec
from ..splits import (
    SplitRows,
    for_silos,
    split_by_group,
    split_dataset,
    split_one_site,
    split_sites_jointly,
    subsampled,
    with_splits,
)
from ..table_files import splits_of_files, table_files
from ..tables.features.encoder import Features
from ..tables.features.moments import column_statistics
from ..tables.identifiers import RowGroups, hashes_of
from ..tables.labels import distinct_values, label_classes
from ..tables.reader import Table
from ..tables.words import column_key
from .description import FEWEST_FOR_HIGHER_MOMENTS, shareable_statistics
from .files import CombinedTables, read_combined
from .inspection import site_populations, site_problems
from .label_columns import LabelColumns, about_leaks, with_labels


@dataclass(frozen=True)
class _LabelledRows:
    """The labelled rows of the tables, ordered by site.

    Attributes:
        raw: Their labels and given splits. It has no inputs yet.
        table_rows: Their row numbers in `combined`.
        sites: Each one's site. Data without sites has no names, and all its rows are at site 0.
        groups: Which of them belong together, judged over all sites.
    """

    combined: CombinedTables
    label_columns: LabelColumns
    client_column: str | None
    raw: RawData
    table_rows: Rows
    sites: SiteAssignment
    groups: RowGroups | None

    def by_site(self) -> Iterator[tuple[str, Rows]]:
        """Yield each site's name and rows."""
        return zip(self.sites.names, self.sites.rows_by_site(np.arange(len(self.table_rows))), strict=True)

    def rows_in_file(self, rows: Rows) -> Rows:
        """Return the numbers that some rows of one site have in that site's own file."""
        file_of_row = self.combined.file_of_row
        table_rows = self.table_rows[rows]
        return table_rows - np.searchsorted(file_of_row, file_of_row[table_rows])


def load_tables(spec: DataSpec, *, jointly: bool = False) -> Dataset:
    """Read, split and encode the tables that `spec` names. `jointly` splits the sites jointly in any case."""
    data, frame = read_tables(spec, jointly=jointly)
    return replace(data, x=Features.from_json(data.about["table"]["features"]).transform(frame))


def read_tables(spec: DataSpec, *, jointly: bool = False) -> tuple[Dataset, pd.DataFrame]:
    """Do all of `load_tables` but encode the rows. Return a data set that has no inputs yet, and its rows' columns."""
    labelled = _read(spec)
    name = labelled.combined.table.name
    separate = None if jointly else _split_separately(labelled, spec.split)
    rows, groups = separate or (_split_jointly(labelled, spec.split), labelled.groups)
    pooled = spec.split == "pooled" or "test" not in labelled.raw.given_split
    data = subsampled(with_splits(name, labelled.raw, rows, pooled=pooled), spec.sample)

    # The columns are sorted, so that their order in a file changes nothing.
    whole = labelled.combined.table.frame
    frame = whole[sorted(set(whole.columns) - {*labelled.label_columns.all, labelled.client_column}, key=column_key)]
    train = data.rows["train"]
    features = _agree_on_features(labelled, frame, train, separately=bool(separate))
    table_rows = labelled.table_rows
    about = {
        **labelled.label_columns.about,
        "header": spec.header,
        **labelled.combined.about(groups),
        "sites": labelled.sites.names,
        "unlabelled": len(frame) - len(table_rows),
        "features": features.to_json(),
        **about_leaks(frame[features.columns], labelled.raw, train, table_rows[train]),
        **(_groups_across_sites(labelled) if separate else {}),
    }
    is_every_row = np.array_equal(table_rows, np.arange(len(frame)))
    data = replace(data, site_assignment=labelled.sites if labelled.sites.names else None)
    used = frame[features.columns]
    row_hashes = hashes_of(used)[table_rows]
    patients = groups.codes if groups else None
    if labelled.groups and "across_sites" in about:
        patients = _join_across_sites(patients, labelled.groups)
    origin = TableOrigin(
        about,
        row_hashes,
        site_problems(data, used, table_rows, about),
        site_populations(data, used, table_rows, about),
        patients,
    )
    return replace(data, table=origin), used if is_every_row else used.take(table_rows)


def _read(spec: DataSpec) -> _LabelledRows:
    if spec.dataset in BUILT_IN or str(spec.dataset).lower().endswith(tuple(ARRAY_READERS)):
        raise InputError(f"--label names a table's column, and {spec.dataset} is no table. Give --dataset one.")
    files = table_files(spec.dataset)
    name = expanded(spec.dataset).resolve().name if isinstance(spec.dataset, str) else f"{len(files)} tables"
    combined = read_combined(files, spec, name)
    table = combined.table
    columns = LabelColumns.of(table, spec)
    file_splits = splits_of_files(files)
    labels = columns.read(table, spec)
    known = labels.y >= 0
    if not file_splits:
        combined.require_one_coding(labels.classes, labels.y)

    client_column = table.column(spec.client_column, "--client-column") if spec.client_column else None
    if client_column:
        columns.require_apart_from({column_key(client_column)}, "--client-column")
        sites = _sites_in_column(table, client_column, known)
    elif file_splits or len(files) == 1:
        sites = SiteAssignment([], np.zeros_like(combined.file_of_row))
    else:
        sites = SiteAssignment(list(files), combined.file_of_row)

    # Ordering by site makes one file per site the same data as one table with a site column.
    rows = np.flatnonzero(known)[np.argsort(sites.of_row[known], kind="stable")]
    given_split = np.array(file_splits or ["train"] * len(files))[combined.file_of_row[rows]]
    raw = with_labels(labels, rows, given_split)
    groups = combined.groups(rows, [*columns.all, client_column] if client_column else columns.all)
    return _LabelledRows(combined, columns, client_column, raw, rows, replace(sites, of_row=sites.of_row[rows]), groups)


def _sites_in_column(table: Table, column: str, labelled: Array) -> SiteAssignment:
    names, site = distinct_values(table.frame[column].where(labelled), missing=())
    if lost := np.count_nonzero(site[labelled] < 0):
        raise InputError(f'In {table.name}, column "{column}" gives no site for {lost:,} of the rows. Fill those in.')
    if len(names) > MOST_CLIENTS:
        raise InputError(
            f'Column "{column}" of {table.name} names {len(names):,} sites, and the limit is {MOST_CLIENTS:,}. '
            "Give --client-column another column."
        )
    return SiteAssignment(names, site)


def _split_separately(labelled: _LabelledRows, mode: str) -> tuple[SplitRows, RowGroups | None] | None:
    """Let each site split its own rows. Return None if these sites or this `--split` have no real counterpart.

    The second value has the groups that the sites found, under the name of the first site that found any.
    """
    if not labelled.sites.names or mode not in ("auto", "pooled") or "test" in labelled.raw.given_split:
        return None
    if labelled.client_column and _groups_across_sites(labelled):
        return None
    # A real site numbers its classes in natural order, whichever is the positive one, and its split depends on that.
    natural_labels = labelled.raw.y
    if not labelled.raw.numeric:
        label = labelled.combined.table.frame[labelled.label_columns.labels[0]]
        natural_labels = label_classes(label)[1][labelled.table_rows]
    parts: dict[str, list[Rows]] = {split: [] for split in SPLITS}
    first_groups = None
    codes = np.arange(len(labelled.table_rows))
    for site, rows in labelled.by_site():
        raw = replace(labelled.raw, y=natural_labels[rows], given_split=labelled.raw.given_split[rows])
        try:
            groups = _groups_at_site(labelled, site, rows) if len(rows) else None
            own = split_by_group(groups, raw, mode, lambda part, _: split_one_site("A site", part))
        except InputError:
            return None
        # Many tiny clients in one table would withhold nearly everything, and are no plan for a real federation.
        if labelled.client_column and len(own["train"]) < FEWEST_FOR_HIGHER_MOMENTS:
            return None
        if groups:
            first_groups = first_groups or groups
            # Each site counts its groups from 0, and two sites' IDs can be the same by chance.
            codes[rows] = rows[np.unique(groups.codes, return_inverse=True)[1]]
        for split in SPLITS:
            parts[split].append(rows[own[split]])
    all_groups = replace(first_groups, codes=codes) if first_groups else None
    return {split: np.concatenate(parts[split]) for split in SPLITS}, all_groups


def _groups_at_site(labelled: _LabelledRows, site: str, rows: Rows) -> RowGroups | None:
    """Find which of a site's rows belong together. A site with a file of its own sees nothing but that file."""
    if labelled.client_column:
        return replace(labelled.groups, codes=labelled.groups.codes[rows]) if labelled.groups else None
    own = labelled.combined.only(site)
    return own.groups(
        labelled.rows_in_file(rows), [own.table.column(name, "--label") for name in labelled.label_columns.all]
    )


def _groups_across_sites(labelled: _LabelledRows) -> Json:
    """Return a record of the groups that have rows at several sites, which is empty if there are none."""
    groups = labelled.groups
    if not groups:
        return {}
    count = int((pd.Series(labelled.sites.of_row).groupby(groups.codes).nunique() > 1).sum())
    return {"across_sites": {"rows": groups.what, "groups": count}} if count else {}


def _join_across_sites(patients: Rows | None, groups: RowGroups) -> Rows:
    """Give one number to patients of different sites who have the same ID, or a copy of the same row.

    Two sites' IDs can be the same by chance. But taking two people for one costs little, and the reverse is a leak.

    Args:
        patients: Each row's patient, as its own site numbers them, or None if every row is a patient.
        groups: Which rows have the same ID, or are copies, over all sites.
    """
    from scipy.sparse import coo_array, csgraph  # Few tables need it, and it is slow to import.

    n_rows = len(groups.codes)
    patient_of_row = np.arange(n_rows) if patients is None else patients
    first_in_group = pd.Series(patient_of_row).groupby(groups.codes).transform("first").to_numpy()
    links = coo_array((np.ones(n_rows), (patient_of_row, first_in_group)), shape=(n_rows, n_rows))
    return np.asarray(csgraph.connected_components(links, directed=False)[1][patient_of_row], np.int64)


def _split_jointly(labelled: _LabelledRows, mode: str) -> SplitRows:
    name = labelled.combined.table.name

    def split(raw: RawData, rows: Rows) -> SplitRows:
        keeps_given_splits = mode == "official" or (mode != "pooled" and "test" in raw.given_split)
        if labelled.sites.names and not keeps_given_splits:
            data = with_splits(name, raw, split_sites_jointly(name, raw.y, labelled.sites.of_row[rows]), pooled=True)
        else:
            data = split_dataset(name, raw, mode)
        return for_silos(data).rows if mode == "silos" else data.rows

    return split_by_group(labelled.groups, labelled.raw, mode, split)


def _agree_on_features(labelled: _LabelledRows, frame: pd.DataFrame, train: Rows, *, separately: bool) -> Features:
    """Decide how to encode the columns of `frame`, from each site's statistics of its training rows."""
    measure = shareable_statistics if separately else column_statistics
    names = labelled.sites.names or ["0"]
    statistics = {}
    for site, rows in zip(names, replace(labelled.sites, names=names).rows_by_site(train), strict=True):
        if not len(rows):
            continue
        if separately and not labelled.client_column:
            own = labelled.combined.files[site].frame
            spellings = {column_key(column): column for column in own.columns}
            columns = [spellings[column_key(column)] for column in frame.columns]
            training_rows = own[columns].iloc[labelled.rows_in_file(rows)]
        else:
            training_rows = frame.iloc[labelled.table_rows[rows]]
        statistics[f"site {site}"] = dict(zip(frame.columns, measure(training_rows).values(), strict=True))

    features = Features.agree(statistics)
    name = labelled.combined.table.name
    if not features.width:
        why = "".join(f' "{column}" is left out, as {reason}.' for column, reason in list(features.dropped.items())[:5])
        raise InputError(f"{name} has no column to learn from.{why} Add some beside the label.")
    if 4 * features.width * len(frame) > MOST_BYTES:
        raise InputError(f"The inputs of {name} pass {MOST_BYTES // 2**30} GiB. Use fewer rows, or --drop columns.")
    return features
