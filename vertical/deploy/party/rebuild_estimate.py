"""A party's estimate of how well the label holder could rebuild its columns from its embeddings."""

import numpy as np
import pandas as pd

from ....shared import seeds
from ...data.folds import Fold
from ...data.inputs import prepare_inputs
from ...privacy.audit import TrafficRecorder, rebuild_scores
from ...splitnn.trainer import SplitTrainer, TrainingJob
from ...splitnn.user_encoders import UserEncoder
from ...tasks import make_task
from ..plan import TrainingPlan

# The trial is cut down to these sizes, so that it is quick for any table and plan.
_MAX_ROWS = 1000
_MAX_EPOCHS = 20
_MAX_FOLDS = 100
_MIN_BATCH_SIZE = 32
_PARTY = "own"


def estimate_rebuild(plan: TrainingPlan, frame: pd.DataFrame, encoder: UserEncoder | None) -> dict[str, float]:
    """Return the R² at which each column could be rebuilt under this plan.

    The plan is tried on this machine, with a sample of the rows and labels that are made up from the columns. The
    embeddings of that trial then go through the leak audit.
    """
    if plan.fold_count > _MAX_FOLDS:  # Every fold tells the label holder more, so a trial of fewer would understate it.
        return dict.fromkeys(map(str, frame.columns), 1.0)
    rng = seeds.rng(0, "rehearsal")
    sample = frame.take(rng.permutation(len(frame))[:_MAX_ROWS])
    rows = np.arange(len(sample))
    inputs = prepare_inputs(sample, rows)
    signal = inputs @ rng.normal(size=int(inputs.shape[1]))
    noise = signal.std() * rng.normal(size=len(rows))
    labels = (signal - signal.mean() + noise > 0).astype(np.int64)

    # A smaller batch gives the sample as many steps per epoch as the whole table will have.
    batch_size = max((plan.settings.batch_size or 1) * len(sample) // len(frame), _MIN_BATCH_SIZE)
    epochs = min(plan.settings.epochs or 1, _MAX_EPOCHS)
    settings = plan.settings.model_copy(update={"epochs": epochs, "patience": 0, "batch_size": batch_size})
    trainer = SplitTrainer(settings, make_task("binary", ("0", "1")), labels, {_PARTY: encoder} if encoder else {})

    recorders = [TrafficRecorder(rows, 0) for _ in range(plan.fold_count)]
    no_rows = rows[:0]
    jobs = [
        TrainingJob({_PARTY: inputs}, Fold(number, rows, no_rows, no_rows), {_PARTY: recorder})
        for number, recorder in enumerate(recorders)
    ]
    embeddings = [
        recorder.views(model.embed(recorder.rows)[_PARTY])
        for recorder, model in zip(recorders, trainer.fit(jobs), strict=True)
    ]
    return rebuild_scores(np.hstack(embeddings), sample.take(recorders[0].rows))
