"""The one training loop. It takes many jobs and returns many outcomes, each a function of its job alone."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from . import modules
from .arrays import Array, Rows, Weights
from .errors import describe
from .isolation import repeatable
from .metrics import Tally
from .optimizer import Descent, Optimizer
from .plan import Plan
from .stopping import Rule, Watch
from .workers import available_cores, worker_pool

# Larger batches leave the CPU's cache and score more slowly.
_SCORING_BATCH = 128


@dataclass(frozen=True)
class Recipe:
    descent: Descent
    batch_size: int
    epochs: int
    keep_optimizer: bool = False
    most_steps: int | None = None
    stopping: Rule = field(default_factory=Rule)  # Checked after each epoch, and the best one is returned.


@dataclass(frozen=True)
class Job:
    """Train from `weights` on `rows`, or only score them if there is no recipe.

    In training, every gradient gains `correction`, and the logits gain `offsets`.
    """

    weights: Weights
    rows: Rows
    recipe: Recipe | None = None
    seed: int = 0
    optimizer_state: Weights = field(default_factory=dict)
    validation: Rows = field(default_factory=lambda: np.empty(0, np.int64))
    correction: Weights = field(default_factory=dict)
    offsets: Array | None = None

    @property
    def cost(self) -> int:
        """About the most rows that it can go through."""
        recipe = self.recipe
        rows = len(self.rows) * (recipe.epochs if recipe else 1)
        return min(rows, recipe.most_steps * recipe.batch_size if recipe and recipe.most_steps else rows) + 1


@dataclass(frozen=True)
class Outcome:
    """After training, the tally is of the returned epoch's batches, each as it was trained on.

    Its loss is NaN if a weight is not finite, which is how a server learns that of weights it never sees.
    `steps` led to the weights, while `samples` counts all rows trained on, also in epochs that were thrown away.
    """

    tally: Tally
    weights: Weights = field(default_factory=dict)
    optimizer_state: Weights = field(default_factory=dict)
    steps: int = 0
    samples: int = 0


@dataclass(frozen=True)
class Crash:
    reason: str


Execute = Callable[[Sequence[Job]], list[Outcome | Crash]]


def batches(rows: Tensor, size: int) -> list[Tensor]:
    """Consecutive batches. A last batch of one row joins the one before it, as BatchNorm cannot train on it."""
    parts = list(rows.split(size))
    if size > 1 and len(parts) > 1 and len(parts[-1]) == 1:
        parts[-2:] = [torch.cat(parts[-2:])]
    return parts


@dataclass(frozen=True)
class Samples:
    """Rows as they are stored, so that images stay bytes. A model sees `(x - offset) / scale`."""

    x: Array
    y: Array
    n_classes: int
    offset: Array
    scale: Array

    def inputs(self, rows: Rows) -> Tensor:
        return torch.from_numpy((self.x[rows] - self.offset) / self.scale)


class Trainer:
    """Runs jobs for one model on one data set."""

    def __init__(self, model: nn.Module, samples: Samples, plan: Plan) -> None:
        self.model, self.plan, self.n_classes = plan.prepare(model), plan, samples.n_classes
        self.x, self.y = torch.from_numpy(samples.x).to(plan.device), torch.from_numpy(samples.y).to(plan.device)
        self._offset = torch.from_numpy(samples.offset).to(plan.device) if samples.offset.any() else None
        self._scale = torch.from_numpy(samples.scale).to(plan.device)
        self._stock = all(type(layer).__module__.startswith("torch.nn.") for layer in model.modules())

    def __call__(self, jobs: Sequence[Job]) -> list[Outcome | Crash]:
        return [self._run(job) for job in jobs]

    def _run(self, job: Job) -> Outcome | Crash:
        try:
            # A user's layer may count or cache outside its weights, which must not pass from client to client.
            model = self.model if self._stock else copy.deepcopy(self.model)
            with repeatable(job.seed, self.plan.device):
                modules.assign(modules.tensors(model), job.weights)
                return self._train(model, job, job.recipe) if job.recipe else Outcome(self._score(model, job.rows))
        except Exception as error:  # One client's crash must not take the other jobs with it.
            self.model.zero_grad()
            return Crash(describe(error))

    def _train(self, model: nn.Module, job: Job, recipe: Recipe) -> Outcome:
        optimizer = Optimizer(modules.trainable(model), recipe.descent, corrected=bool(job.correction))
        modules.assign(optimizer.corrections, job.correction)
        if job.optimizer_state:
            modules.assign(optimizer.state, job.optimizer_state)
        shuffler, watch, steps, samples = np.random.default_rng(job.seed), Watch(), 0, 0
        offsets = None if job.offsets is None else torch.from_numpy(job.offsets).to(self.plan.device)
        watched = recipe.stopping.can_stop and len(job.validation) > 0
        for epoch in range(1, recipe.epochs + 1):
            order = torch.from_numpy(shuffler.permutation(job.rows)).to(self.plan.device)
            parts = batches(order, recipe.batch_size)[: recipe.most_steps and recipe.most_steps - steps]
            logits = self._descend(model, optimizer, parts, offsets)
            steps, samples = steps + len(parts), samples + len(logits)
            if watched:
                check = self._score(model, job.validation)
                watch = watch.after(recipe.stopping, epoch, check.accuracy, check.loss)
            last = epoch == recipe.epochs or steps == recipe.most_steps or watch.reason(recipe.stopping)
            if watch.best_round == epoch if watched else last:
                tally = self._tally(logits, order[: len(logits)])
                if not all(parameter.sum().isfinite() for parameter in modules.trainable(model).values()):
                    tally = Tally(tally.confusion, math.nan)
                optimizer_state = modules.to_arrays(optimizer.state) if recipe.keep_optimizer else {}
                outcome = Outcome(tally, modules.to_arrays(modules.tensors(model)), optimizer_state, steps)
            if last:
                break
        return replace(outcome, samples=samples)

    def _descend(self, model: nn.Module, optimizer: Optimizer, parts: list[Tensor], offsets: Tensor | None) -> Tensor:
        """A step on each batch. Returns the logits that were trained on."""
        model.train()
        autocast, outputs = self.plan.autocast(), []
        for batch in parts:
            inputs = self._inputs(batch)
            with autocast:
                logits = model(inputs).float()
            if offsets is not None:
                logits = logits + offsets
            cross_entropy(logits, self.y.index_select(0, batch)).backward()
            optimizer.step()
            outputs.append(logits.detach())
        return torch.cat(outputs)

    @torch.no_grad()
    def _score(self, model: nn.Module, which: Rows) -> Tally:
        """Always in fp32, so that a reported score is the one that the saved model gives."""
        model.eval()
        rows = torch.from_numpy(which).to(self.plan.device)
        outputs = [model(self._inputs(batch)) for batch in batches(rows, _SCORING_BATCH) if len(batch)]
        logits = torch.cat(outputs) if outputs else torch.empty(0, self.n_classes, device=rows.device)
        right, confidence = logits.argmax(1) == self.y[rows], logits.float().softmax(1).amax(1)
        return self._tally(logits, rows).with_confidence(right.cpu().numpy(), confidence.cpu().numpy())

    def _inputs(self, rows: Tensor) -> Tensor:
        inputs = self.plan.inputs(self.x.index_select(0, rows))
        return (inputs if self._offset is None else inputs.sub_(self._offset)).div_(self._scale)

    def _tally(self, logits: Tensor, rows: Tensor) -> Tally:
        labels = self.y[rows]
        total_loss = cross_entropy(logits, labels, reduction="sum").item()
        return Tally.count(labels.cpu().numpy(), logits.argmax(1).cpu().numpy(), self.n_classes, total_loss)


@contextmanager
def spread(trainer: Trainer, *, workers: int | None, most_jobs: int) -> Iterator[Execute]:
    """The trainer on several cores, with its outcomes still in the order of the jobs."""
    workers = 1 if trainer.plan.device == "cuda" else workers or available_cores()
    with worker_pool(trainer, workers=workers, most_tasks=most_jobs) as run:

        def execute(jobs: Sequence[Job]) -> list[Outcome | Crash]:
            bundles = _bundle([job.cost for job in jobs], workers)
            outcomes: dict[int, Outcome | Crash] = {}
            for bundle, done in zip(bundles, run([[jobs[i] for i in bundle] for bundle in bundles]), strict=True):
                outcomes.update(zip(bundle, done, strict=True))
            return [outcomes[i] for i in range(len(jobs))]

        yield execute


def _bundle(costs: list[int], workers: int) -> list[list[int]]:
    """Jobs by number, largest first so that workers finish together. Small ones share a message, and its weights."""
    bundles: list[list[int]] = []
    enough, room = sum(costs) / (16 * workers), 0.0
    for index in sorted(range(len(costs)), key=lambda i: -costs[i]):
        if room <= 0:
            bundles.append([])
            room = enough
        bundles[-1].append(index)
        room -= costs[index]
    return bundles
