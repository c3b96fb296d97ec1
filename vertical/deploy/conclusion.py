"""The label holder alone: the refit on the true labels, the scores, and its part of the model."""

import numpy as np
import pandas as pd

from ...datasets.tables.features.encoder import Features
from ...shared.errors import InputError
from ...shared.storage.run_folder import SUMMARY, Json
from ..data.folds import ONE_LABEL, Fold
from ..data.inputs import as_inputs, prepared
from ..data.warnings import telling_parties
from ..evaluation.scores import score
from ..evaluation.summary import spread
from ..inference import saved
from ..privacy.stages import WIDE, Refit, as_columns
from ..reporting.findings import metrics
from ..spec import PRIVATE, SPLIT
from ..splitnn.trainer import Training
from .exchange import received_name
from .host import FACTS, Common, Host


def conclude(host: Host) -> None:
    common = host.common(host.rows())
    folder = host.folder
    cohort = common.cohort
    spec = common.spec
    refit = Refit(spec, cohort.target, cohort.labels, host.encoders, next(iter(cohort.frames), None))
    records = []
    for fold in common.folds:
        stored = folder.read_arrays(received_name(fold))
        predictions = stored["plain"]
        if spec.protect:
            own = {name: prepared(frame, fold.train) for name, frame in cohort.frames.items()}
            received = {name: prepared(as_columns(stored["embeddings"][name]), fold.train) for name in spec.parties}
            predictions = refit([Training(own | received, fold)])[0].predict(fold.test)
        course = {"epoch": int(stored["epoch"]), "up": int(stored["bytes"][0]), "down": int(stored["bytes"][1])}
        records.append({"fold": fold.number} | score(cohort.target, cohort.labels[fold.test], predictions) | course)
    names, headline = metrics(cohort.target.task)
    if all(record[headline] is None for record in records):
        raise InputError(ONE_LABEL)
    sent = {name: as_columns(stored["embeddings"][name]) for name in spec.parties}
    # An encoder that trained on the true labels may know its training rows by heart.
    telling = telling_parties(cohort, sent, np.arange(len(cohort.labels)) if spec.protect else common.folds[-1].test)
    dropped = _save(host, common, refit, sent)
    facts = folder.read_json(FACTS)
    roster = host.holding.roster
    unlabelled = len(roster.ids) - len(host.labelled)
    own_table = {cohort.name: {"rows": roster.rows, "lost": roster.rows - len(common.rows)}}
    summary: Json = {
        "status": "finished",
        "dataset": cohort.name,
        "spec": spec.model_dump(include=set(host.options)),
        "rows": len(common.rows),
        "label": cohort.label,
        "task": cohort.target.task,
        "classes": list(cohort.target.classes),
        "class_rows": [int((cohort.labels == number).sum()) for number in range(len(cohort.target.classes))],
        "folds_run": len(records),
        "models": {PRIVATE if spec.protect else SPLIT: {metric: spread(records, metric) for metric in names}},
        "folds": records,
        "privacy": host.privacy(),
        "matching": {"matched": len(common.rows), "unlabelled": unlabelled, "tables": own_table | facts["tables"]},
        "dropped": dropped,
        "notes": [*host.notes, *telling],
    }
    folder.write_json(SUMMARY, summary)


def _save(host: Host, common: Common, refit: Refit, received: dict[str, pd.DataFrame]) -> Json:
    """The last fold's encoders stay, since training new ones on all rows would be one more view of each."""
    cohort = common.cohort
    spec = common.spec
    last = common.folds[-1]
    holding = host.holding
    frames = cohort.frames | received
    features = {name: Features.fit(frame) for name, frame in frames.items()}
    inputs = {name: as_inputs(features[name], frame) for name, frame in frames.items()}
    whole = Fold(0, np.union1d(last.train, last.test), last.validation, np.arange(0))
    (fit,) = refit([Training(inputs, whole)])
    members = {
        name: saved.Member(features[name], encoder, None, True, [], (), {})
        if name in received
        else holding.member(features[name], encoder, frames[name], spec.encoder_sizes)
        for name, encoder in fit.encoders.items()
    }
    model = saved.Model(members, fit.top, fit.target, WIDE, spec.header, cohort.label, holding.id_column, None)
    saved.save(model, host.folder, dict(spec), host.run)
    return {name: features[name].dropped for name in cohort.frames}
