"""Training and saving the final model: split learning on all rows."""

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


def fit_final_model(
    cross_validation: CrossValidation, features: dict[str, Features], records: list[Json], folder: RunFolder
) -> Json:
    """Train and save the final model, with its predictions for its own training rows.

    It has no validation rows, so it trains for the median of the epochs that the folds' validation rows chose.
    Returns its "epochs" and "rows", for the summary.
    """
    cohort = cross_validation.cohort
    assert cohort.ids is not None
    n_rows = len(cohort.labels)
    epochs = median_high(record["models"][SPLIT]["epoch"] for record in records)
    model = _train(cross_validation, features, epochs)
    run_id = hashlib.sha256(json.dumps(folder.manifest()["identity"]).encode()).hexdigest()[:16]
    saved.save(model, folder, dict(cross_validation.spec), run_id)

    party_rows = {party: (frame, np.arange(n_rows)) for party, frame in cohort.frames.items()}
    predictions = prediction_table(model, party_rows, cohort.ids)
    if not model.id_column:
        predictions = predictions.sort_values("row")
    write_table(predictions, folder.path / saved.PREDICTIONS)
    return {"epochs": epochs, "rows": n_rows}


def _train(cross_validation: CrossValidation, features: dict[str, Features], epochs: int) -> saved.SplitModel:
    cohort = cross_validation.cohort
    spec = cross_validation.spec
    assert isinstance(spec, TableSpec)
    assert cohort.ids is not None
    trainer = replace(cross_validation.trainer, spec=spec.model_copy(update={"epochs": epochs}))
    inputs = {party: as_inputs(features[party], cohort.frames[party]) for party in features}
    (fitted,) = trainer.fit([TrainingJob(inputs, Fold.whole(len(cohort.labels)))])

    id_column = str(cohort.ids.name) if cohort.id_columns else None
    parties = {}
    for party, encoder in fitted.encoders.items():
        user_encoder = cross_validation.encoders.get(party)
        parties[party] = saved.PartyModel(
            features=features[party],
            encoder=encoder,
            id_column=cohort.id_columns.get(party, id_column),
            blank_rows=bool(features[party].blank(cohort.frames[party]).any()),
            column_counts=cohort.column_counts.get(party, []),
            layers=user_encoder.name if user_encoder else spec.encoder_sizes,
            conventions=cohort.conventions[party],
            encoder_digest=user_encoder.digest if user_encoder else None,
        )
    tables = cohort.matching["tables"]
    label_table = next((name for name in tables if name not in parties), None) if len(tables) > 1 else None
    return saved.SplitModel(
        parties, fitted.head, fitted.task, spec.embedding, spec.header, cohort.label, id_column, label_table
    )
