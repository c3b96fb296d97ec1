"""What the client half of a strategy works with."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from ...shared import seeds
from ...shared.arrays import Array, ArrayTree, Rows, Weights
from ...shared.errors import FlkitError
from ...shared.tasks.metrics import Scores
from ...shared.training import modules
from ...shared.training.jobs import CustomStep, Execute, Job, JobFailure, JobResult, TrainConfig
from ...shared.training.optimizer import Optimizer, OptimizerConfig
from ...shared.training.outputs import AUXILIARY_WEIGHT, LogitReader, pick_logits
from ...shared.training.plan import ExecutionPlan
from ...shared.training.sources import DataSource
from .tensors import Tensors, TensorTree, to_arrays, to_tensors

type Loss = Callable[[Client, Tensor, Tensor], Tensor]
type Step = Callable[[Client, Tensor, Tensor], None]


class TrainingFailedError(FlkitError):
    """One client's training failed. The round goes on without it."""

    def __init__(self, reason: str, *, diverged: bool = False) -> None:
        super().__init__(reason)
        self.diverged = diverged


@dataclass(frozen=True)
class ClientSetup:
    """What all clients of a run have in common.

    Attributes:
        model: The untrained model.
        layers: The names of its layers that have parameters, in the order in which they run.
        step: The strategy's own training step, if it does not take the built-in one.
    """

    model: nn.Module
    layers: list[str]
    samples: DataSource
    plan: ExecutionPlan
    config: TrainConfig
    seed: int
    step: Step | None

    @cached_property
    def order(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(modules.tensors(self.model))}

    @cached_property
    def trainable(self) -> list[str]:
        return list(modules.trainable(self.model))

    @cached_property
    def logit_reader(self) -> LogitReader:
        return LogitReader(self.model, self.samples)


@dataclass(frozen=True)
class ClientRound:
    """What one client starts a round from."""

    number: int
    round: int
    rows: dict[str, Rows]
    global_weights: Weights
    local_weights: Weights
    state: ArrayTree
    optimizer_state: Weights
    received: ArrayTree
    logit_offsets: Array | None = None


class Client:
    """One client in one round, as a strategy sees it.

    The object lasts for the round, so a hook may also leave attributes of its own on it for a later hook.

    Attributes:
        number: The client's number, from 0.
        round: The round's number, from 1. It is 0 when the untrained model is scored.
        n_rows: The client's training rows.
        steps: The optimizer steps that it has taken in this round.
        extras: Tensors to send to the server beside the weights.
        update_weight: How much its weights count in the server's mean. The default is `n_rows`.

    These four settings change every later `fit`, and cost less than the same change to the loss:
        proximal_mu: The loss gains `proximal_mu / 2 * ‖w − global_weights‖²`.
        gradient_correction: Tensors by parameter name, which are added to the gradients in every step.
        logit_offsets: A number for each class, which is added to the logits in the loss.
        frozen: The names of parameters that are not trained.
    """

    def __init__(self, setup: ClientSetup, start: ClientRound, execute: Execute | None, purpose: str = "train") -> None:
        self.number = start.number
        self.round = start.round
        self.n_rows = len(start.rows["train"])
        self.steps = 0
        self.extras: TensorTree = {}
        self.update_weight: float = self.n_rows
        self.proximal_mu = 0.0
        self.gradient_correction: Tensors = {}
        self.logit_offsets: Tensor | None = None
        self.frozen: Iterable[str] = ()
        self.results: list[JobResult] = []
        self._setup = setup
        self._config = setup.config.in_round(start.round)
        self._start = start
        self._execute = execute
        self._purpose = purpose
        self._first_weights = start.global_weights | start.local_weights
        self._weights = self._first_weights  # Once `model` has been asked for, that holds the weights instead.
        self._optimizer: Optimizer | None = None
        self._offsets: Tensor | None = None

    @cached_property
    def model(self) -> nn.Module:
        """The module that is being trained. It starts from the global weights and the client's local ones."""
        return self._module_with(self._weights)

    @cached_property
    def global_weights(self) -> Tensors:
        """The tensors that the server sent in this round, by name."""
        return self._tensors(self._start.global_weights)

    @cached_property
    def state(self) -> TensorTree:
        """Tensors, or dictionaries of them, that are kept across rounds and never sent. It is empty at first."""
        return self._tensors(self._start.state)

    @cached_property
    def received(self) -> TensorTree:
        """What the strategy's `broadcast` gave in this round."""
        return self._tensors(self._start.received)

    @property
    def weights(self) -> Tensors:
        """A copy of the client's parameters and buffers as they are now, by name."""
        return self._tensors(self.weights_as_arrays())

    @property
    def trainable(self) -> list[str]:
        """The names of the model's trainable parameters."""
        return list(self._setup.trainable)

    @property
    def layers(self) -> list[str]:
        """The names of the model's layers that have parameters, in the order in which they run."""
        return list(self._setup.layers)

    @property
    def class_counts(self) -> Tensor:
        """The number of the client's training rows in each class."""
        samples = self._setup.samples
        if not samples.task.classes:
            raise FlkitError(f"The strategy reads client.class_counts, and {samples.task.kind} has no classes.")
        counts = np.bincount(samples.y[self._start.rows["train"]], minlength=samples.task.n_outputs)
        return torch.from_numpy(counts).to(self._setup.plan.device)

    @property
    def optimizer_config(self) -> OptimizerConfig:
        """The optimizer's settings, such as `lr` and `momentum`, in this round."""
        return self._config.optimizer

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer of the current `fit`. It has `zero_grad()`, and `step()`, which also clears the gradients."""
        if self._optimizer is None:
            raise FlkitError("client.optimizer exists only within a strategy's step or loss. Train with client.fit().")
        return self._optimizer

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Replace some or all of the client's weights, by name."""
        self._set_weights(self._weights_with(weights))

    def copy_model(self, weights: Mapping[str, Tensor]) -> nn.Module:
        """Return another module, in eval mode, that has these weights and otherwise the client's."""
        return modules.in_mode(self._module_with(self._weights_with(weights)), train=False)

    def task_loss(self, outputs: object, targets: Tensor) -> Tensor:
        """Return the task's mean loss for the model's outputs on a batch, with that of any auxiliary heads."""
        losses = [
            self._setup.samples.task.losses(self._with_offsets(logits), targets).mean()
            for logits in self._setup.logit_reader.training_logits(outputs)
        ]
        return sum((AUXILIARY_WEIGHT * auxiliary for auxiliary in losses[1:]), start=losses[0])

    def fit(self, *, epochs: int | None = None, loss: Loss | None = None) -> None:
        """Train the client's weights on its training rows, with a new optimizer.

        Args:
            epochs: The passes over the rows. The default is the run's `--local-epochs` and `--local-steps`.
            loss: A function of (client, inputs, targets) to minimize, in place of the strategy's `step` and `loss`.

        Example:
            >>> def train(self, client):
            ...     client.fit()
            ...     client.frozen = ["linear1.weight"]
            ...     client.fit(epochs=1)
        """
        execute = self._executor("fit")
        if epochs == 0:
            return
        job = self.next_job(epochs)
        step = partial(_gradient_step, loss) if loss else self._setup.step
        if step is None and self.has_module:  # The strategy may have changed the module, such as by adding hooks.
            step = partial(_gradient_step, _plain_loss)
        self.accept(self._run_with_step(execute, job, step) if step else execute([job])[0])

    def evaluate(self) -> Scores:
        """Score the client's current weights on its training rows, in eval mode. Nothing is trained.

        Returns:
            The task's metrics by name, with "loss" among them.

        Example:
            >>> def train(self, client):
            ...     client.extras["loss_before"] = client.evaluate()["loss"]
            ...     client.fit()
        """
        execute = self._executor("evaluate")
        (result,) = execute([Job(self.weights_as_arrays(), self._start.rows["train"])])
        if isinstance(result, JobFailure):
            raise TrainingFailedError(result.reason)
        return result.sums.scores()

    # The rest is for flkit itself, and not for strategies.

    def next_job(self, epochs: int | None = None) -> Job:
        """Return the job for the next `fit`."""
        config = self._config
        config = replace(config, optimizer=replace(config.optimizer, mu=float(self.proximal_mu)))
        if epochs:
            config = replace(config, epochs=epochs, max_steps=None)
        earlier_fits = (len(self.results),) if self.results else ()
        weights = self.weights_as_arrays()
        has_moved = weights is not self._first_weights
        return Job(
            weights,
            self._start.rows["train"],
            config,
            seeds.derive(self._setup.seed, self._purpose, self.round, self.number, *earlier_fits),
            optimizer_state=self._start.optimizer_state,
            validation=self._start.rows["validation"],
            correction=self._correction(),
            offsets=self._all_logit_offsets(),
            anchor=self._start.global_weights if self.proximal_mu and has_moved else {},
            frozen=self._frozen_names(),
        )

    def accept(self, result: JobResult | JobFailure) -> None:
        """Take over the result of `next_job`."""
        if isinstance(result, JobFailure):
            raise TrainingFailedError(result.reason)
        if result.sums.diverged:
            raise TrainingFailedError("Its loss or its weights diverged.", diverged=True)
        self._set_weights(result.weights)
        self.steps += result.steps
        self.results.append(result)

    def weights_as_arrays(self) -> Weights:
        return modules.to_arrays(modules.tensors(self.model)) if self.has_module else self._weights

    def state_to_save(self) -> ArrayTree:
        return to_arrays(self.state, "client.state") if "state" in vars(self) else self._start.state

    @property
    def has_module(self) -> bool:
        """Whether the strategy has asked for `model`. Until then, the training loop may use a faster copy."""
        return "model" in vars(self)

    def _executor(self, method: str) -> Execute:
        if self._execute is None:
            raise FlkitError(f"client.{method}() can be called only from a strategy's train or personalize.")
        return self._execute

    def _tensors(self, tree: ArrayTree) -> TensorTree:
        return to_tensors(tree, self._setup.order, self._setup.plan.device)

    def _module_with(self, weights: Weights) -> nn.Module:
        model = self._setup.plan.prepare_plain(self._setup.model)
        modules.assign(modules.tensors(model), weights)
        return model

    def _set_weights(self, weights: Weights) -> None:
        self._weights = weights
        if self.has_module:
            modules.assign(modules.tensors(self.model), weights)

    def _weights_with(self, changes: Mapping[str, Tensor]) -> Weights:
        weights = dict(self.weights_as_arrays())
        for name, array in to_arrays(changes, "The weights to load").items():
            if name not in weights or getattr(array, "shape", None) != weights[name].shape:
                raise FlkitError(f'The strategy loads "{name}", and the model has no such tensor of that shape.')
            weights[name] = array.astype(weights[name].dtype, copy=False)
        return weights

    def _frozen_names(self) -> frozenset[str]:
        self.frozen = list(self.frozen)  # A generator would be empty at the next fit.
        if unknown := [name for name in self.frozen if name not in self._setup.order]:
            raise FlkitError(f'client.frozen names "{unknown[0]}", which is not among client.trainable.')
        frozen = frozenset(self.frozen).intersection(self._setup.trainable)
        if len(frozen) == len(self._setup.trainable):
            raise FlkitError("client.frozen leaves no parameter to train. Use a model with more layers.")
        return frozen

    def _correction(self) -> Weights:
        given = to_arrays(self.gradient_correction, "client.gradient_correction")
        if unknown := given.keys() - set(self._setup.trainable):
            raise FlkitError(f'client.gradient_correction names "{min(unknown)}", which is not among client.trainable.')
        return {name: given.get(name, np.zeros(())) for name in self._setup.trainable} if given else {}

    def _all_logit_offsets(self) -> Array | None:
        """Add the strategy's offsets to those of `--remedy`."""
        remedy = self._start.logit_offsets
        if self.logit_offsets is None:
            return remedy
        own = self.logit_offsets.detach().float().cpu().numpy()
        return own if remedy is None else own + remedy

    def _run_with_step(self, execute: Execute, job: Job, step: Step) -> JobResult | JobFailure:
        """Run a job on `model` itself, with a step of the strategy's."""
        parameters = [self.model.get_parameter(name) for name in job.frozen]
        parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._offsets = None if job.offsets is None else torch.from_numpy(job.offsets).to(self._setup.plan.device)
        for parameter in parameters:
            parameter.requires_grad_(False)
        try:
            return execute([replace(job, custom=CustomStep(self.model, partial(self._take_step, step)))])[0]
        finally:
            self._optimizer = None
            self._offsets = None
            for parameter in parameters:
                parameter.requires_grad_(True)

    def _take_step(self, step: Step, optimizer: Optimizer, inputs: Tensor, targets: Tensor) -> Tensor:
        """Take a strategy's step, and return the batch's logits, from which the training metrics are computed."""
        self._optimizer = optimizer
        optimizer.zero_grad()
        calls: list[object] = []

        def record(module: nn.Module, arguments: tuple[Tensor, ...], outputs: object) -> None:
            if module is self.model and arguments and arguments[0] is inputs:
                calls.append(outputs)

        with self.model.register_forward_hook(record):
            step(self, inputs, targets)
        outputs = calls[0] if calls else self._outputs_in_eval_mode(inputs)
        return self._with_offsets(pick_logits(outputs, self._setup.samples.task.n_outputs).detach())

    def _with_offsets(self, logits: Tensor) -> Tensor:
        return logits.float() if self._offsets is None else logits.float() + self._offsets

    @torch.no_grad()
    def _outputs_in_eval_mode(self, inputs: Tensor) -> object:
        """Score a batch that a step did not pass through the whole model, as mixup does not."""
        modes = {module: module.training for module in self.model.modules()}
        outputs = modules.in_mode(self.model, train=False)(inputs)
        for module, training in modes.items():
            module.training = training
        return outputs


def _plain_loss(client: Client, inputs: Tensor, targets: Tensor) -> Tensor:
    return client.task_loss(client.model(inputs), targets)


def _gradient_step(loss: Loss, client: Client, inputs: Tensor, targets: Tensor) -> None:
    loss(client, inputs, targets).backward()
    client.optimizer.step()
