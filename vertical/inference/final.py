"""The model to keep: split learning on all rows, for as many epochs as the folds' validation rows chose."""

import hashlib
import json
from dataclasses import replace
from statistics import median_high

import numpy as np

from ...datasets.tables.features.encoder import Features
from ...shared.storage.run_folder import Json, RunFolder
from ...shared.storage.spreadsheets import write_table
from ..data.folds import Fold
from ..data.inputs import as_inputs
from ..evaluation.comparison import CrossValidation
from ..spec import SPLIT, TableSpec
from ..splitnn.trainer import TrainingJob
from . import saved
from .prediction import prediction_table


def fit_final(contest: CrossValidation, features: dict[str, Features], records: list[Json], folder: RunFolder) -> Json:
    """Train and save it, with its predictions for the rows that it trained on."""
    cohort = contest.cohort
    spec = contest.spec
    rows = len(contest.cohort.labels)
    assert isinstance(spec, TableSpec)
    assert cohort.ids is not None
    epochs = median_high(record["models"][SPLIT]["epoch"] for record in records)
    trainer = replace(contest.trainer, spec=spec.model_copy(update={"epochs": epochs}))
    inputs = {party: as_inputs(features[party], cohort.frames[party]) for party in features}
    (fit,) = trainer.fit([TrainingJob(inputs, Fold.whole(rows))])
    id_column = str(cohort.ids.name) if cohort.id_columns else None
    members = {
        party: saved.PartyModel(
            features[party],
            encoder,
            cohort.id_columns.get(party, id_column),
            blank_rows=bool(features[party].blank(cohort.frames[party]).any()),
            lengths=cohort.lengths.get(party, []),
            conventions=cohort.conventions[party],
            layers=contest.encoders[party].name if party in contest.encoders else spec.encoder_sizes,
        )
        for party, encoder in fit.encoders.items()
    }
    tables = cohort.matching["tables"]
    label_table = next((name for name in tables if name not in members and len(tables) > 1), None)
    model = saved.SplitModel(
        members, fit.top, fit.target, spec.embedding, spec.header, cohort.label, id_column, label_table
    )
    del fit, inputs  # Predicting makes them again.
    run = hashlib.sha256(json.dumps(folder.manifest()["identity"]).encode()).hexdigest()[:16]
    saved.save(model, folder, dict(spec), run)
    frame = prediction_table(
        model, {party: (frame, np.arange(rows)) for party, frame in cohort.frames.items()}, cohort.ids
    )
    write_table(frame if id_column else frame.sort_values("row"), folder.path / saved.PREDICTIONS)
    return {"epochs": epochs, "rows": rows}
