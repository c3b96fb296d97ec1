"""Building the parties and the head from a spec, and training them on one machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ...shared import seeds
from ...shared.arrays import Array, Rows
from ...shared.tasks.task import Task
from ...shared.training import accel
from ...shared.training.accel.stackable import footprint
from ...shared.training.isolation import seeded
from ...shared.training.optimizer import OptimizerConfig
from ..data.folds import Fold
from ..spec import ComparisonSpec
from .head import Head, PartyDropout
from .loop import SplitNN, TrafficListener, TrainingProgress
from .networks import EncoderFactory, make_head_network, mlp, run_encoder, run_head
from .party import EncoderSetup, Party
from .user_encoders import UserEncoder

_MIN_AVERAGE_WINDOW = 100


@dataclass(frozen=True)
class TrainingJob:
    """One model to train on one fold: each party's inputs for all rows, and any listeners to a party's traffic."""

    inputs: Mapping[str, Array]
    fold: Fold
    listeners: Mapping[str, TrafficListener] = field(default_factory=dict)


@dataclass(frozen=True)
class FittedModel:
    """A trained split model, with the weights of its best epoch."""

    job: TrainingJob
    encoders: dict[str, nn.Module]
    head: nn.Module
    task: Task
    progress: TrainingProgress

    @property
    def epoch(self) -> int:
        """The epoch whose weights were kept."""
        return self.progress.best_epoch

    def embed(self, rows: Rows) -> dict[str, Tensor]:
        """Return each party's embedding of these rows."""
        with seeded(0):
            return {party: run_encoder(self.encoders[party], inputs, rows) for party, inputs in self.job.inputs.items()}

    def predict(self, rows: Rows) -> Array:
        """Return the task's predictions for these rows."""
        with seeded(0):
            return self.task.predict(run_head(self.head, list(self.embed(rows).values())))


@dataclass(frozen=True)
class SplitTrainer:
    """Trains split models on one set of labels.

    Attributes:
        spec: The training options.
        task: What kind of label it is.
        labels: The label of every row.
        encoders: The parties that do not use the built-in encoder, each with what builds its own.
        track_test_loss: As for `SplitNN`.
    """

    spec: ComparisonSpec
    task: Task
    labels: Array
    encoders: Mapping[str, EncoderFactory]
    track_test_loss: bool = True

    def fit(self, jobs: Sequence[TrainingJob]) -> list[FittedModel]:
        """Train jobs with equally many parties side by side. Each ends as it would alone, up to rounding."""
        if len(jobs) > 1 and not accel.enabled():
            return [model for job in jobs for model in self.fit([job])]
        setups = [self._encoder_setups(job) for job in jobs]
        folds = [job.fold for job in jobs]
        progress = [TrainingProgress() for _ in jobs]
        head = self.head(len(setups[0]), folds)
        listeners = {
            (training, list(job.inputs).index(party)): listener
            for training, job in enumerate(jobs)
            for party, listener in job.listeners.items()
        }
        SplitNN(
            self.spec,
            [make_party(self.spec, setups)],
            head,
            folds,
            progress,
            track_test_loss=self.track_test_loss,
            replay=all(setup.is_built_in for job_setups in setups for setup in job_setups),
            listeners=listeners,
        ).train()

        models = []
        for training, job in enumerate(jobs):
            encoders = {party: setup.encoder for party, setup in zip(job.inputs, setups[training], strict=True)}
            models.append(FittedModel(job, encoders, head.networks[training], head.tasks[training], progress[training]))
        return models

    def head(self, parties: int, folds: Sequence[Fold]) -> Head:
        """Build an untrained head for this many parties, with one network for each fold."""
        spec = self.spec
        networks = []
        with seeded(0):
            for fold in folds:
                torch.default_generator.manual_seed(seeds.derive(spec.seed, "head", fold.number))
                networks.append(
                    make_head_network(spec.fusion, parties, spec.embedding, spec.head_sizes, self.task.n_outputs)
                )
        dropout_rngs = [seeds.rng(spec.seed, "party dropout", fold.number) for fold in folds]
        return Head(
            networks,
            _optimizer_config(spec),
            [self.task.fitted(self.labels[fold.train]) for fold in folds],
            training_labels=self.labels,
            true_labels=self.labels,
            average_windows=[_average_window(spec, fold) for fold in folds],
            dropout=PartyDropout(spec.party_dropout, parties, dropout_rngs),
        )

    def network_bytes(self, encoder_widths: Mapping[str, int], parties: int, fold: Fold, batch_size: int) -> int:
        """Estimate the memory that it takes to train these encoders, by name and inputs, and one head per party."""
        head = self.head(parties, [fold]).networks[0]
        footprints = [footprint(head, torch.zeros(2, parties, self.spec.embedding))] * parties
        for name, width in encoder_widths.items():
            inputs = torch.zeros(2, width, dtype=torch.float32)
            encoder = make_encoder_setup(self.spec, inputs.numpy(), fold, 0, self.encoders.get(name)).encoder
            footprints.append(footprint(encoder, inputs))
        return sum(fixed + batch_size * per_row for fixed, per_row in footprints)

    def _encoder_setups(self, job: TrainingJob) -> list[EncoderSetup]:
        return [
            make_encoder_setup(self.spec, inputs, job.fold, position, self.encoders.get(party))
            for position, (party, inputs) in enumerate(job.inputs.items())
        ]


def make_encoder_setup(
    spec: ComparisonSpec, inputs: Array, fold: Fold, position: int, factory: EncoderFactory | None
) -> EncoderSetup:
    """Build the untrained encoder of the party at this `position` in the head: by `factory`, or the built-in one."""
    with seeded(seeds.derive(spec.seed, "encoder", fold.number, position)):
        if factory:
            encoder = factory(inputs.shape[1], spec.embedding)
        else:
            encoder = mlp([inputs.shape[1], *spec.encoder_sizes, spec.embedding])
            if spec.blog:
                encoder.append(nn.ReLU())
    seed = seeds.derive(spec.seed, "draws", fold.number, position) if isinstance(factory, UserEncoder) else None
    return EncoderSetup(inputs, encoder, _average_window(spec, fold), seed)


def make_party(spec: ComparisonSpec, setups: Sequence[Sequence[EncoderSetup]]) -> Party:
    """Build a `Party` that trains these encoders with the spec's optimizer."""
    return Party(setups, _optimizer_config(spec))


def _optimizer_config(spec: ComparisonSpec) -> OptimizerConfig:
    return OptimizerConfig("adam", spec.lr, weight_decay=spec.weight_decay or 0.0)


def _average_window(spec: ComparisonSpec, fold: Fold) -> int:
    """Return the number of steps that the moving average of the weights covers: an epoch, unless that is short."""
    if not spec.averaging:
        return 1
    steps_per_epoch = len(fold.train) // (spec.batch_size or len(fold.train))
    return max(steps_per_epoch, _MIN_AVERAGE_WINDOW)
