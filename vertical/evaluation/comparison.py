"""The contest between split learning, each party alone and pooled columns, on the same folds."""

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
from ..splitnn.networks import UserEncoder
from ..splitnn.trainer import FittedModel, SplitTrainer, TrainingJob
from .attribution import attribute
from .boosting import boost
from .scores import score

PARTS = 10
_FEWEST_ROWS_A_PART = 1000
_MOST_RECORDED = 10_000  # Predicted numbers of one model on one fold.

Task = tuple[list[Fold], list[str]]  # These models, on these folds together.
Inputs = dict[str, Array]


class Outcome(NamedTuple):
    """A model on one fold. `exchanged` is the training that parties took part in, and `fit` what predicts."""

    name: str
    exchanged: FittedModel
    fit: FittedModel


@dataclass(frozen=True)
class CrossValidation:
    """`widths` are the parties' numbers of inputs on all rows. `ready` has inputs that tasks share, by fold."""

    spec: ComparisonSpec
    cohort: Cohort
    widths: dict[str, int]
    encoders: Mapping[str, UserEncoder] = field(default_factory=dict)
    ready: Mapping[int, Inputs] = field(default_factory=dict)

    @property
    def models(self) -> list[str]:
        return [
            *self.cohort.frames,
            SPLIT,
            *[PRIVATE] * self.spec.private,
            CENTRALIZED,
            *[BOOSTING] * self.spec.boosting,
        ]

    @property
    def trainer(self) -> SplitTrainer:
        return SplitTrainer(self.spec, self.cohort.target, self.cohort.labels, self.encoders)

    def folds(self) -> list[Fold]:
        folds = make_folds(self.spec, self.cohort.labels, self.cohort.groups)
        if not any(np.ptp(self.cohort.labels[fold.test]) for fold in folds):
            raise InputError(SINGLE_LABEL_MESSAGE)
        return folds

    def lineups(self, models: list[str], folds: int) -> list[list[str]]:
        """The models that train together. On several folds the parties' own do."""
        parties = [name for name in models if name in self.cohort.frames and folds > 1]
        return [parties] * bool(parties) + [[name] for name in models if name not in parties]

    def preparing(self, folds: list[Fold]) -> "CrossValidation":
        return replace(self, ready={fold.number: self._inputs(fold, self.cohort.frames) for fold in folds})

    def __call__(self, task: Task) -> list[Json]:
        """The record of these models on each fold."""
        (folds, models) = task
        cohort = self.cohort
        inputs = [
            self._inputs(fold, models if set(models) <= cohort.frames.keys() else cohort.frames) for fold in folds
        ]
        records = {fold.number: self._record(fold) for fold in folds}
        for names in self.lineups(models, len(folds)):
            if names[0] in (CENTRALIZED, BOOSTING) and CENTRALIZED not in inputs[0]:  # These come last.
                inputs = [pooled(one) for one in inputs]
            release_memory()
            if names == [BOOSTING]:
                for fold, one in zip(folds, inputs, strict=True):
                    predictions = boost(one.pop(CENTRALIZED), cohort.target, cohort.labels, fold, self.spec.seed)
                    records[fold.number]["models"][BOOSTING] = self._result(fold, predictions, {})
            else:
                self._enter(self.train(names, folds, inputs), records)
        return list(records.values())

    def train(self, names: list[str], folds: list[Fold], inputs: list[Inputs]) -> list[Outcome]:
        """One of the `lineups` of networks."""
        # Folds with a like last batch lie side by side in a stack, which then need not gather them.
        pairs = sorted(zip(inputs, folds, strict=True), key=lambda pair: len(pair[1].train))
        if names == [PRIVATE]:
            return self._private(pairs)
        if names == [SPLIT]:
            return [Outcome(SPLIT, fit, fit) for fit in self.trainer.fit([self._tapped(*pair) for pair in pairs])]
        fits = self.trainer.fit([TrainingJob({name: one[name]}, fold) for one, fold in pairs for name in names])
        return [Outcome(name, fit, fit) for fit in fits for name in fit.encoders]

    def _private(self, pairs: list[tuple[Inputs, Fold]]) -> list[Outcome]:
        """As in a deployment, but with noise from the seed, and the labels' own range where no bounds are given."""
        spec = self.spec
        cohort = self.cohort
        labels = self.cohort.labels
        bounds = getattr(spec, "bounds", None) or (float(labels.min()), float(labels.max()))
        noised = randomized_response(
            cohort.target, labels, spec.epsilon, bounds, seeds.rng(spec.seed, "noise").random(len(labels))
        )
        narrow = noised_training_spec(spec).model_copy(update={"embedding": spec.private_embedding})
        trainer = replace(self.trainer, spec=narrow, labels=noised, watches=False)
        firsts = trainer.fit([self._tapped(one, fold.for_training(narrow)) for one, fold in pairs])
        seconds = []
        for fit, (one, fold) in zip(firsts, pairs, strict=True):
            sent = {party: e for party, e in fit.embed(np.arange(len(labels))).items() if party != cohort.holder}
            seconds.append(
                TrainingJob(
                    one | {p: prepare_inputs(embeddings_frame(sent[p].numpy()), fold.train) for p in sent}, fold
                )
            )
        refits = Refit(spec, cohort.target, labels, self.encoders, cohort.holder)(seconds)
        return [Outcome(PRIVATE, *both) for both in zip(firsts, refits, strict=True)]

    def _tapped(self, inputs: Inputs, fold: Fold) -> TrainingJob:
        """The first fold is audited, as a deployment has one."""
        heard = [party for party in inputs if party != self.cohort.holder and self.spec.private and fold.number == 1]
        return TrainingJob(inputs, fold, {party: TrafficRecorder(fold.train, self.spec.seed) for party in heard})

    def _enter(self, outcomes: list[Outcome], records: dict[int, Json]) -> None:
        cohort = self.cohort
        for name, exchanged, fit in outcomes:
            fold = fit.training.fold
            record = records[fold.number]
            course = {"epoch": exchanged.epoch}
            facts: Json = course if name == PRIVATE else course | fit.course.curves
            if exchanged.training.listeners:
                facts["audit"] = audit(exchanged, cohort.frames, cohort.target, cohort.labels)
            if name == SPLIT:
                rng = seeds.rng(self.spec.seed, "shapley", fold.number)
                record["bytes"] = {"up": fit.course.up, "down": fit.course.down}
                with seeded(0):
                    record["contributions"] = attribute(fit, cohort.labels[fold.test], rng)
            record["models"][name] = self._result(fold, fit.predict(fold.test), facts)

    def _inputs(self, fold: Fold, parties: Iterable[str]) -> Inputs:
        ready = self.ready.get(fold.number)
        cohort = self.cohort
        return {party: ready[party] if ready else cohort.prepare(cohort.frames[party], fold.train) for party in parties}

    def _recorded(self, fold: Fold) -> slice:
        return slice(None, None, math.ceil(len(fold.test) * self.cohort.target.width / _MOST_RECORDED))

    def _record(self, fold: Fold) -> Json:
        rows = fold.test[self._recorded(fold)]
        about = {"fold": fold.number, "held_out": len(fold.test), "test_rows": rows.tolist()}
        return about | {"labels": self.cohort.labels[rows].tolist(), "models": {}}

    def _result(self, fold: Fold, predictions: Array, facts: Json) -> Json:
        key = "probabilities" if self.cohort.target.classes else "predictions"
        kept = {key: predictions[self._recorded(fold)].tolist()}
        return self._scores(self.cohort.labels[fold.test], predictions) | facts | kept

    def _scores(self, truth: Array, predictions: Array) -> Json:
        """A single split of a long table is also scored in parts, which give its gains their intervals."""
        target = self.cohort.target
        scores: Json = score(target, truth, predictions)
        if self.spec.folds == 1 and len(truth) >= PARTS * _FEWEST_ROWS_A_PART:
            scores["parts"] = [score(target, truth[part::PARTS], predictions[part::PARTS]) for part in range(PARTS)]
        return scores


def pooled(inputs: Inputs) -> Inputs:
    return {CENTRALIZED: np.hstack(list(inputs.values()))}


def strengthen_baseline(models: Json) -> None:
    """Whoever has all columns can also train split's architecture, whose separate encoders often overfit less.

    So `centralized` is the one of the two with the lower validation loss, and keeps its own as `one_encoder`.
    """
    dense = models.get(CENTRALIZED, {})
    split = models.get(SPLIT, {})
    if "validation_loss" in dense and split and min(split["validation_loss"]) < min(dense["validation_loss"]):
        models[CENTRALIZED] = {key: split[key] for key in dense} | {"one_encoder": dense}


# Former names, until their importers have moved.
Contest = CrossValidation
