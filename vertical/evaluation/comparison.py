"""Training and scoring every model of a comparison on the same folds."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...shared import seeds
from ...shared.arrays import Array
from ...shared.errors import InputError
from ...shared.parallel.memory import release_memory
from ...shared.storage.run_folder import Json
from ...shared.training.isolation import seeded
from ..data.cohort import Cohort
from ..data.folds import SINGLE_LABEL_MESSAGE, Fold, make_folds
from ..data.inputs import prepare_inputs
from ..privacy.audit import TrafficRecorder, audit
from ..privacy.response import randomized_response
from ..privacy.stages import Refit, embeddings_frame, noised_training_spec
from ..spec import BOOSTING, CENTRALIZED, PRIVATE, SPLIT, ComparisonSpec
from ..splitnn.trainer import FittedModel, SplitTrainer, TrainingJob
from ..splitnn.user_encoders import UserEncoder
from .attribution import party_contributions
from .boosting import boosting_predictions

# The test rows of a long single split are also scored in parts, which stand in for folds in the intervals.
_TEST_PARTS = 10
_MIN_ROWS_PER_PART = 1000
# A record keeps about this many predicted numbers per model, from evenly spaced test rows.
_MAX_RECORDED_VALUES = 10_000

PartyInputs = dict[str, Array]


class WorkItem(NamedTuple):
    """What a worker does at a time: some of the models, on folds that train side by side."""

    folds: list[Fold]
    models: list[str]


class FoldModel(NamedTuple):
    """A model that was trained on one fold.

    Attributes:
        name: The model's name in the results.
        federated: The training that the parties took part in.
        final: The model that predicts. For split_private that is the refit, and otherwise the same as `federated`.
    """

    name: str
    federated: FittedModel
    final: FittedModel


@dataclass(frozen=True)
class CrossValidation:
    """Compares split learning with each party alone and with pooled columns. Workers call it with a `WorkItem`.

    Attributes:
        spec: The options.
        cohort: The data.
        widths: Each party's number of inputs when its preprocessing is fitted on all rows.
        encoders: The user's encoders, by party or for "centralized".
        cached_inputs: Inputs that several work items share, by fold number.
    """

    spec: ComparisonSpec
    cohort: Cohort
    widths: dict[str, int]
    encoders: Mapping[str, UserEncoder] = field(default_factory=dict)
    cached_inputs: Mapping[int, PartyInputs] = field(default_factory=dict)

    @property
    def models(self) -> list[str]:
        """The names of the models, in the order in which they are trained and shown."""
        models = [*self.cohort.frames, SPLIT]
        if self.spec.private:
            models.append(PRIVATE)
        models.append(CENTRALIZED)
        if self.spec.boosting:
            models.append(BOOSTING)
        return models

    @property
    def trainer(self) -> SplitTrainer:
        return SplitTrainer(self.spec, self.cohort.task, self.cohort.labels, self.encoders)

    def folds(self) -> list[Fold]:
        """Draw the folds, and refuse if none of them can be scored."""
        folds = make_folds(self.spec, self.cohort.labels, self.cohort.groups)
        if not any(np.ptp(self.cohort.labels[fold.test]) for fold in folds):
            raise InputError(SINGLE_LABEL_MESSAGE)
        return folds

    def model_groups(self, models: list[str], n_folds: int) -> list[list[str]]:
        """Group the models that train side by side. Only single-party models share a group, given several folds."""
        parties = [name for name in models if name in self.cohort.frames]
        if n_folds == 1 or not parties:
            return [[name] for name in models]
        return [parties, *([name] for name in models if name not in parties)]

    def with_cached_inputs(self, folds: list[Fold]) -> "CrossValidation":
        """Return a copy that has preprocessed these folds once, for all its work items."""
        return replace(self, cached_inputs={fold.number: self._inputs(fold, self.cohort.frames) for fold in folds})

    def __call__(self, work: WorkItem) -> list[Json]:
        """Train and score some models, and return one record for each fold."""
        folds, models = work
        cohort = self.cohort
        only_parties = set(models) <= cohort.frames.keys()
        inputs = [self._inputs(fold, models if only_parties else cohort.frames) for fold in folds]
        records = {fold.number: self._new_record(fold) for fold in folds}
        for names in self.model_groups(models, len(folds)):
            # The pooled models come last, so the parties' separate inputs can be freed.
            if names[0] in (CENTRALIZED, BOOSTING) and CENTRALIZED not in inputs[0]:
                inputs = [pool_inputs(fold_inputs) for fold_inputs in inputs]
            release_memory()
            if names == [BOOSTING]:
                for fold, fold_inputs in zip(folds, inputs, strict=True):
                    predictions = boosting_predictions(
                        fold_inputs.pop(CENTRALIZED), cohort.task, cohort.labels, fold, self.spec.seed
                    )
                    records[fold.number]["models"][BOOSTING] = self._model_entry(fold, predictions, {})
            else:
                self._add_to_records(self.train(names, folds, inputs), records)
        return list(records.values())

    def train(self, names: list[str], folds: list[Fold], inputs: list[PartyInputs]) -> list[FoldModel]:
        """Train one of the `model_groups` of networks on these folds, each with its own inputs."""
        jobs = [TrainingJob(fold_inputs, fold) for fold_inputs, fold in zip(inputs, folds, strict=True)]
        # Folds whose last batches are equally long then lie next to each other in a stack, which saves a copy.
        jobs.sort(key=lambda job: len(job.fold.train))
        if names == [PRIVATE]:
            return self._train_private(jobs)
        if names == [SPLIT]:
            models = self.trainer.fit([self._audited_job(job.inputs, job.fold) for job in jobs])
            return [FoldModel(SPLIT, model, model) for model in models]
        models = self.trainer.fit([TrainingJob({name: job.inputs[name]}, job.fold) for job in jobs for name in names])
        return [FoldModel(name, model, model) for model in models for name in model.encoders]

    def _train_private(self, jobs: list[TrainingJob]) -> list[FoldModel]:
        """Train as a deployment does: the encoders on noised labels, and then the head alone on the true ones."""
        cohort = self.cohort
        noised_spec = noised_training_spec(self.spec).model_copy(update={"embedding": self.spec.private_embedding})
        trainer = replace(self.trainer, spec=noised_spec, labels=self._noised_labels(), track_test_loss=False)
        federated = trainer.fit([self._audited_job(job.inputs, job.fold.for_training(noised_spec)) for job in jobs])

        refit_jobs = []
        for model, job in zip(federated, jobs, strict=True):
            inputs = dict(job.inputs)
            for party, embeddings in model.embed(np.arange(len(cohort.labels))).items():
                if party != cohort.label_holder:
                    inputs[party] = prepare_inputs(embeddings_frame(embeddings.numpy()), job.fold.train)
            refit_jobs.append(TrainingJob(inputs, job.fold))
        refitted = Refit(self.spec, cohort.task, cohort.labels, self.encoders, cohort.label_holder)(refit_jobs)
        return [FoldModel(PRIVATE, first, second) for first, second in zip(federated, refitted, strict=True)]

    def _noised_labels(self) -> Array:
        """Noise the labels. Unlike a deployment, this draws from the seed and can fall back on their own range."""
        labels = self.cohort.labels
        bounds = getattr(self.spec, "bounds", None) or (float(labels.min()), float(labels.max()))
        uniform = seeds.rng(self.spec.seed, "noise").random(len(labels))
        return randomized_response(self.cohort.task, labels, self.spec.epsilon, bounds, uniform)

    def _audited_job(self, inputs: Mapping[str, Array], fold: Fold) -> TrainingJob:
        """Return a job that records its traffic if it is on the first fold, since a deployment trains on just one."""
        if not self.spec.private or fold.number != 1:
            return TrainingJob(inputs, fold)
        senders = [party for party in inputs if party != self.cohort.label_holder]
        return TrainingJob(inputs, fold, {party: TrafficRecorder(fold.train, self.spec.seed) for party in senders})

    def _add_to_records(self, fold_models: list[FoldModel], records: dict[int, Json]) -> None:
        """Score trained models, and add the results to their folds' records."""
        cohort = self.cohort
        for name, federated, final in fold_models:
            fold = final.job.fold
            record = records[fold.number]
            details: Json = {"epoch": federated.epoch}
            if name != PRIVATE:
                details |= final.progress.curves
            if federated.job.listeners:
                details["audit"] = audit(federated, cohort.frames, cohort.task, cohort.labels)
            if name == SPLIT:
                rng = seeds.rng(self.spec.seed, "shapley", fold.number)
                record["bytes"] = {"up": final.progress.up, "down": final.progress.down}
                with seeded(0):
                    record["contributions"] = party_contributions(final, cohort.labels[fold.test], rng)
            record["models"][name] = self._model_entry(fold, final.predict(fold.test), details)

    def _inputs(self, fold: Fold, parties: Iterable[str]) -> PartyInputs:
        cached = self.cached_inputs.get(fold.number)
        if cached:
            return {party: cached[party] for party in parties}
        return {party: self.cohort.prepare(self.cohort.frames[party], fold.train) for party in parties}

    def _recorded_rows(self, fold: Fold) -> slice:
        """Return which of the test rows a record keeps."""
        stride = math.ceil(len(fold.test) * self.cohort.task.n_outputs / _MAX_RECORDED_VALUES)
        return slice(None, None, stride)

    def _new_record(self, fold: Fold) -> Json:
        rows = fold.test[self._recorded_rows(fold)]
        return {
            "fold": fold.number,
            "held_out": len(fold.test),
            "test_rows": rows.tolist(),
            "labels": self.cohort.labels[rows].tolist(),
            "models": {},
        }

    def _model_entry(self, fold: Fold, predictions: Array, details: Json) -> Json:
        """Return a model's part of a fold's record: its scores, the `details`, and its predictions."""
        task = self.cohort.task
        labels = self.cohort.labels[fold.test]
        entry: Json = task.scores(labels, predictions)
        if self.spec.folds == 1 and len(labels) >= _TEST_PARTS * _MIN_ROWS_PER_PART:
            parts = [slice(start, None, _TEST_PARTS) for start in range(_TEST_PARTS)]
            entry["parts"] = [task.scores(labels[part], predictions[part]) for part in parts]
        entry |= details
        entry["probabilities" if task.classes else "predictions"] = predictions[self._recorded_rows(fold)].tolist()
        return entry


def pool_inputs(inputs: PartyInputs) -> PartyInputs:
    """Put all parties' inputs side by side, as those of the centralized model."""
    return {CENTRALIZED: np.hstack(list(inputs.values()))}


def strengthen_baseline(models: Json) -> None:
    """In a fold's record, let the centralized model take split's results if those have the lower validation loss.

    Whoever has all columns could also train split's architecture, whose separate encoders often overfit less. The
    centralized model's own results are then kept under "one_encoder".
    """
    centralized = models.get(CENTRALIZED, {})
    split = models.get(SPLIT, {})
    if not split or "validation_loss" not in centralized:
        return
    if min(split["validation_loss"]) < min(centralized["validation_loss"]):
        models[CENTRALIZED] = {key: split[key] for key in centralized} | {"one_encoder": centralized}
