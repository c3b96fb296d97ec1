"""The label holder's work after the parties have left: refitting on the true labels, scoring, and saving the model."""

import numpy as np
import pandas as pd

from ....datasets.tables.features.encoder import Features
from ....shared.errors import InputError
from ....shared.storage.run_folder import SUMMARY, Json
from ...data.folds import SINGLE_LABEL_MESSAGE, Fold
from ...data.inputs import as_inputs, prepare_inputs
from ...data.warnings import embedding_leak_notes
from ...evaluation.summary import mean_and_std
from ...inference import saved
from ...privacy.stages import REFIT_EMBEDDING, Refit, embeddings_frame
from ...spec import PRIVATE, SPLIT
from ...splitnn.trainer import TrainingJob
from .run import FACTS, LabelHolderRun, MatchedData, received_file


def refit_and_score(run: LabelHolderRun) -> None:
    """Score every fold, save the label holder's part of the model, and write the run's summary."""
    data = run.matched_data(run.stored_rows())
    cohort = data.cohort
    spec = data.spec
    own_name = run.table.name if cohort.frames else None
    refit = Refit(spec, cohort.task, cohort.labels, run.encoders, own_name)

    records = [_score_fold(run, data, refit, fold) for fold in data.folds]
    if all(record[cohort.task.headline_metric] is None for record in records):
        raise InputError(SINGLE_LABEL_MESSAGE)
    scores = {metric: mean_and_std(records, metric) for metric in cohort.task.metrics}

    last_fold = data.folds[-1]
    embeddings = _embedding_frames(run.folder.read_arrays(received_file(last_fold)), spec.parties)
    # An encoder that trained on the true labels may have memorized its training rows, so those rows prove nothing.
    rows_to_check = np.arange(len(cohort.labels)) if spec.protect else last_fold.test
    leak_notes = embedding_leak_notes(cohort, embeddings, rows_to_check)
    dropped_columns = _save_model(run, data, refit, embeddings)

    summary: Json = {
        "status": "finished",
        "dataset": cohort.name,
        "spec": spec.model_dump(include=set(run.options)),
        "rows": len(data.rows),
        "label": cohort.label,
        "task": cohort.task.kind,
        "classes": list(cohort.task.classes),
        "class_rows": [int((cohort.labels == number).sum()) for number in range(len(cohort.task.classes))],
        "folds_run": len(records),
        "models": {PRIVATE if spec.protect else SPLIT: scores},
        "folds": records,
        "privacy": run.privacy(),
        "matching": _matching_summary(run, len(data.rows)),
        "dropped": dropped_columns,
        "notes": [*run.notes, *leak_notes],
    }
    run.folder.write_json(SUMMARY, summary)


def _score_fold(run: LabelHolderRun, data: MatchedData, refit: Refit, fold: Fold) -> Json:
    """Return a fold's held-out scores. Under protection they are those of a head refitted on the true labels."""
    cohort = data.cohort
    received = run.folder.read_arrays(received_file(fold))
    if data.spec.protect:
        frames = cohort.frames | _embedding_frames(received, data.spec.parties)
        inputs = {name: prepare_inputs(frame, fold.train) for name, frame in frames.items()}
        [model] = refit([TrainingJob(inputs, fold)])
        predictions = model.predict(fold.test)
    else:
        predictions = received["plain"]
    scores = cohort.task.scores(cohort.labels[fold.test], predictions)
    bytes_up, bytes_down = received["bytes"].tolist()
    return {"fold": fold.number, **scores, "epoch": int(received["epoch"]), "up": bytes_up, "down": bytes_down}


def _embedding_frames(received: Json, parties: list[str]) -> dict[str, pd.DataFrame]:
    return {name: embeddings_frame(received["embeddings"][name]) for name in parties}


def _matching_summary(run: LabelHolderRun, matched: int) -> Json:
    own_rows = run.table.index.rows
    own_table = {run.table.name: {"rows": own_rows, "lost": own_rows - matched}}
    return {
        "matched": matched,
        "unlabelled": len(run.table.ids) - len(run.labelled_rows),
        "tables": own_table | run.folder.read_json(FACTS)["tables"],
    }


def _save_model(run: LabelHolderRun, data: MatchedData, refit: Refit, embeddings: dict[str, pd.DataFrame]) -> Json:
    """Refit on all rows and save the model. Return the label holder's columns that were left out, with the reasons.

    The parties keep the last fold's encoders, since training new ones on all rows would give away more of each row.
    """
    cohort = data.cohort
    spec = data.spec
    frames = cohort.frames | embeddings
    features = {name: Features.fit(frame) for name, frame in frames.items()}
    inputs = {name: as_inputs(features[name], frame) for name, frame in frames.items()}
    last_fold = data.folds[-1]
    all_rows = Fold(0, np.union1d(last_fold.train, last_fold.test), last_fold.validation, np.arange(0))
    [fitted] = refit([TrainingJob(inputs, all_rows)])

    parties = {}
    for name, encoder in fitted.encoders.items():
        if name in embeddings:
            # For another party, the label holder has only a linear layer on that party's embeddings.
            parties[name] = saved.PartyModel(features[name], encoder, None, True, [], (), {})
        else:
            parties[name] = run.table.party_model(features[name], encoder, frames[name], spec.encoder_sizes)
    model = saved.SplitModel(
        parties, fitted.head, fitted.task, REFIT_EMBEDDING, spec.header, cohort.label, run.table.id_column, None
    )
    saved.save(model, run.folder, dict(spec), run.run_id)
    return {name: features[name].dropped for name in cohort.frames}
