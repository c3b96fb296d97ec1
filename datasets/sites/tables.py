"""Tables as a horizontal data set: who holds each row, its split, and the inputs that the sites agree on."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...shared.arrays import Array, Rows
from ...shared.errors import InputError
from ...shared.options import expanded
from ..dataset import MOST_BYTES, Dataset, Source, Tabular
from ..images.builtin import BUILT_IN
from ..layout import own_splits, table_files
from ..spec import MOST_CLIENTS, DataSpec
from ..splits import for_silos, keeping_together, split_sites, split_source, thinned
from ..tables.features.encoder import Features
from ..tables.features.label_leaks import giving_away
from ..tables.features.moments import moments
from ..tables.identifiers import hashes_of
from ..tables.labels import Labels, group, read_labels
from ..tables.reader import Table
from ..tables.words import column_key
from .files import read_together


def load_tables(spec: DataSpec) -> Dataset:
    if spec.dataset in BUILT_IN or str(spec.dataset).lower().endswith(".npz"):
        raise InputError(f"--label names a table's column, and {spec.dataset} is no table. Give --dataset one.")
    files = table_files(spec.dataset)
    name = expanded(spec.dataset).resolve().name if isinstance(spec.dataset, str) else f"{len(files)} tables"
    read = read_together(files, spec, name)
    table = read.table
    file = read.file
    label = table.column(spec.label or "", "--label")
    splits = own_splits(files)
    labels = read_classes(table, label)
    if not splits:
        read.require_one_coding(labels.classes, labels.y)
    column = spec.client_column and table.column(spec.client_column, "--client-column")
    if column == label:
        raise InputError(f'"{label}" is given to --label and to --client-column. Each needs a column of its own.')
    names, site = _sites(table, column, labels.known) if column else (list(files), file)
    if not column and (splits or len(files) == 1):
        names = []
        site = np.zeros_like(file)
    # Site by site, so that a file a site and one table with a site column are the same data.
    kept = np.flatnonzero(labels.known)[np.argsort(site[labels.known], kind="stable")]
    given = np.array(splits or ["train"] * len(files))[file[kept]]
    source = Source(np.empty(0), labels.y[kept], labels.classes, given)
    unused = [label, *filter(None, [column])]
    groups = read.groups(kept, unused)
    data = keeping_together(
        groups, source, spec.split, lambda part, at: _split(name, part, site[kept[at]], bool(names), spec)
    )
    data = thinned(data, spec.sample) if spec.sample else data
    # In one order, so that the order of a file's columns changes nothing.
    frame = table.frame[sorted(set(table.frame.columns) - set(unused), key=column_key)]
    train = kept[data.rows["train"]]
    features = _agree(frame, train, site, name)
    about = {
        "label": label,
        "header": spec.header,
        **read.about(groups),
        "sites": names,
        "unlabelled": len(file) - len(kept),
        "features": features.to_json(),
        "giveaways": giving_away(frame[features.columns], labels.y[train], train),
    }
    x = features.transform(frame)
    hashes = hashes_of(frame[features.columns])
    tabular = Tabular(about, site[kept], hashes[kept])
    return replace(data, x=x if np.array_equal(kept, np.arange(len(x))) else x[kept], table=tabular)


def read_classes(table: Table, label: str) -> Labels:
    labels = read_labels(table, label)
    if labels.task == "regression":
        raise InputError(
            f'Column "{label}" of {table.name} holds amounts, and horizontal runs predict classes. Group the values, '
            "or name the column in --categorical if each is a class."
        )
    for lone in np.flatnonzero(np.bincount(labels.y[labels.known]) == 1):
        raise InputError(
            f'In {table.name}, only one row has the label "{labels.classes[lone]}". Correct it or remove the row.'
        )
    return labels


def _sites(table: Table, column: str, labelled: Array) -> tuple[list[str], Array]:
    names, site = group(table.frame[column].where(labelled), missing=())
    if lost := np.count_nonzero(site[labelled] < 0):
        raise InputError(f'In {table.name}, column "{column}" gives no site for {lost:,} of the rows. Fill those in.')
    if len(names) > MOST_CLIENTS:
        raise InputError(
            f'Column "{column}" of {table.name} names {len(names):,} sites, and the limit is {MOST_CLIENTS:,}. '
            "Give --client-column another column."
        )
    return names, site


def _split(name: str, source: Source, site: Rows, has_sites: bool, spec: DataSpec) -> Dataset:
    how = "auto" if spec.split == "silos" else spec.split
    if has_sites and (how == "pooled" or (how == "auto" and "test" not in source.given)):
        data = split_sites(name, source, site)
    else:
        data = split_source(name, source, how)
    return for_silos(data) if spec.split == "silos" else data


def _agree(frame: pd.DataFrame, train: Rows, site: Rows, name: str) -> Features:
    """Only each site's moments of its training rows go into the agreement."""
    held = pd.Series(train).groupby(site[train])
    features = Features.agree({str(number): moments(frame.iloc[rows.to_numpy()]) for number, rows in held})
    if not features.width:
        why = "".join(f' "{column}" is left out, as {reason}.' for column, reason in list(features.dropped.items())[:5])
        raise InputError(f"{name} has no column to learn from.{why} Add some beside the label.")
    if 4 * features.width * len(frame) > MOST_BYTES:
        raise InputError(f"The inputs of {name} pass {MOST_BYTES // 2**30} GiB. Use fewer rows, or --drop columns.")
    return features
