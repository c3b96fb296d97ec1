"""From a spec and inputs to parties and a head, and on one machine from those to trained models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ...shared import seeds
from ...shared.arrays import Array, Rows
from ...shared.training.isolation import seeded
from ...shared.training.optimizer import OptimizerConfig
from ..data.folds import Fold
from ..spec import ComparisonSpec
from ..target import Target
from .head import Head, PartyDropout
from .loop import Listener, SplitNN, TrainingProgress
from .networks import EncoderFactory, UserEncoder, embed, mlp, outputs, top
from .party import EncoderSetup, Party


@dataclass(frozen=True)
class TrainingJob:
    """One model to train on one fold. `inputs` and `listeners` are by party."""

    inputs: Mapping[str, Array]
    fold: Fold
    listeners: Mapping[str, Listener] = field(default_factory=dict)


@dataclass(frozen=True)
class FittedModel:
    """A trained model, at the epoch that was chosen."""

    training: TrainingJob
    encoders: dict[str, nn.Module]
    top: nn.Module
    target: Target
    course: TrainingProgress

    @property
    def epoch(self) -> int:
        return self.course.watch.best_round

    def embed(self, rows: Rows) -> dict[str, Tensor]:
        with seeded(0):
            return {name: embed(self.encoders[name], values, rows) for name, values in self.training.inputs.items()}

    def predict(self, rows: Rows) -> Array:
        with seeded(0):
            return self.target.decode(outputs(self.top, list(self.embed(rows).values())))


@dataclass(frozen=True)
class SplitTrainer:
    """`encoders` stand in for the built-in one, by party. For `watches` see `SplitNN`."""

    spec: ComparisonSpec
    target: Target
    labels: Array
    encoders: Mapping[str, EncoderFactory]
    watches: bool = True

    def fit(self, trainings: Sequence[TrainingJob]) -> list[FittedModel]:
        """All together. They have equally many parties, and each ends as it would alone, but for rounding."""
        parts = [
            [
                make_encoder_setup(self.spec, values, one.fold, number, self.encoders.get(name))
                for number, (name, values) in enumerate(one.inputs.items())
            ]
            for one in trainings
        ]
        folds = [one.fold for one in trainings]
        courses = [TrainingProgress() for _ in trainings]
        head = self.head(len(parts[0]), folds)
        party = make_party(self.spec, parts)
        built_in = all(part.seed is None for own in parts for part in own)
        listeners = {
            (k, list(one.inputs).index(name)): listener
            for k, one in enumerate(trainings)
            for name, listener in one.listeners.items()
        }
        SplitNN(self.spec, [party], head, folds, courses, self.watches, built_in, listeners).train()
        return [
            FittedModel(
                one, {name: part.encoder for name, part in zip(one.inputs, own, strict=True)}, network, target, course
            )
            for one, own, network, target, course in zip(
                trainings, parts, head.networks, head.targets, courses, strict=True
            )
        ]

    def head(self, parties: int, folds: Sequence[Fold]) -> Head:
        spec = self.spec
        networks = []
        with seeded(0):
            for fold in folds:
                torch.default_generator.manual_seed(seeds.derive(spec.seed, "head", fold.number))
                networks.append(top(spec.fusion, parties, spec.embedding, spec.head_sizes, self.target.width))
        rngs = [seeds.rng(spec.seed, "party dropout", fold.number) for fold in folds]
        return Head(
            networks,
            _descent(spec),
            [self.target.fitted(self.labels[fold.train]) for fold in folds],
            training_labels=self.labels,
            true_labels=self.labels,
            horizons=[_horizon(spec, fold) for fold in folds],
            dropout=PartyDropout(spec.party_dropout, parties, rngs),
        )


def make_encoder_setup(
    spec: ComparisonSpec, inputs: Array, fold: Fold, number: int, own: EncoderFactory | None
) -> EncoderSetup:
    """`number` is the party's place in the head."""
    with seeded(seeds.derive(spec.seed, "encoder", fold.number, number)):
        if own:
            encoder = own(inputs.shape[1], spec.embedding)
        else:
            encoder = mlp([inputs.shape[1], *spec.encoder_sizes, spec.embedding])
            encoder = encoder.append(nn.ReLU()) if spec.blog else encoder
    seed = seeds.derive(spec.seed, "draws", fold.number, number) if isinstance(own, UserEncoder) else None
    return EncoderSetup(inputs, encoder, _horizon(spec, fold), seed)


def make_party(spec: ComparisonSpec, parts: Sequence[Sequence[EncoderSetup]]) -> Party:
    return Party(parts, _descent(spec))


def _descent(spec: ComparisonSpec) -> OptimizerConfig:
    return OptimizerConfig("adam", spec.lr, weight_decay=spec.weight_decay or 0.0)


def _horizon(spec: ComparisonSpec, fold: Fold) -> int:
    return max(len(fold.train) // (spec.batch_size or len(fold.train)), 100) if spec.averaging else 1


# Former names, until their importers have moved.
Trainer = SplitTrainer
Training = TrainingJob
make_part = make_encoder_setup
