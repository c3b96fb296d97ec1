"""Each algorithm as a plain PyTorch loop that follows its paper, which flkit must reproduce.

The loops take from flkit only what a paper leaves to chance: the clients' rows, the initial weights, each round's
clients and the order of the batches. All but FedDyn's weigh a client by its rows, as FedAvg does.
"""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from flkit.horizontal.experiment import Experiment
from flkit.horizontal.spec import Spec
from flkit.shared import seeds

SEED = 3
CLIENTS = 4
ROUNDS = 3
EPOCHS = 2
BATCH_SIZE = 8
LR = 0.1
MOMENTUM = 0.5


class Net(nn.Module):
    def __init__(self, input_shape, n_classes):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(input_shape[0], 6), nn.Tanh())
        self.head = nn.Linear(6, n_classes)

    def forward(self, x):
        return self.head(self.body(x))


@pytest.fixture(autouse=True)
def one_thread():
    """Tensors this small are much slower with several threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def options(tmp_path):
    """Four clients of unequal size with skewed labels, of which three train in each round."""
    rng = np.random.default_rng(0)
    y = np.arange(160) % 4
    x = (rng.normal(size=(160, 5)) + np.eye(4, 5)[y]).astype(np.float32)
    np.savez(tmp_path / "data.npz", x_train=x[:120], y_train=y[:120], x_test=x[120:], y_test=y[120:])
    clients = {"dataset": str(tmp_path / "data.npz"), "clients": CLIENTS, "alpha": 0.5, "fraction": 0.75}
    training = {"optimizer": "sgd", "lr": LR, "momentum": MOMENTUM, "weight_decay": 0, "batch_size": BATCH_SIZE}
    schedule = {"rounds": ROUNDS, "local_epochs": EPOCHS, "select": "last"}
    return clients | training | schedule | {"model": Net, "seed": SEED, "precision": "fp32", "device": "cpu"}


class Setting:
    """The data and the random choices of a run."""

    def __init__(self, options):
        experiment = Experiment.prepare(Spec.build(options))
        rows = [client.rows["train"] for client in experiment.clients]
        self.x = [experiment.samples.inputs(own) for own in rows]
        self.y = [torch.from_numpy(experiment.samples.y[own]).long() for own in rows]
        self.initial_model = deepcopy(experiment.model)

    def rounds(self):
        for t in range(1, ROUNDS + 1):
            yield t, sorted(seeds.rng(SEED, "cohort", t).choice(CLIENTS, 3, replace=False).tolist())

    def batches(self, t, k, epochs=EPOCHS, stream="train", phase=()):
        """Yield client k's batches in round t. A second phase of training, `phase=[1]`, has its own order."""
        rng = np.random.default_rng(seeds.derive(SEED, stream, t, k, *phase))
        for _ in range(epochs):
            order = rng.permutation(len(self.y[k]))
            # A last batch of one row joins the one before it.
            for batch in np.split(order, range(BATCH_SIZE, len(order) - 1, BATCH_SIZE)):
                yield self.x[k][batch], self.y[k][batch]

    def average_into(self, target, modules):
        """Set `target` to the mean of the clients' modules, weighted by their rows."""
        total = sum(len(self.y[k]) for k in modules)
        mean = sum(len(self.y[k]) / total * vector(module).detach() for k, module in modules.items())
        vector_to_parameters(mean, target.parameters())


def vector(module):
    return parameters_to_vector(module.parameters())


def task_loss(model, x, y):
    return cross_entropy(model(x), y)


def sgd(model, batches, loss=task_loss, only=None):
    """Train the model, or `only` one of its parts, and return it."""
    optimizer = torch.optim.SGD((only or model).parameters(), lr=LR, momentum=MOMENTUM)
    for x, y in batches:
        model.zero_grad()
        loss(model, x, y).backward()
        optimizer.step()
    return model


# Each loop returns the shared module, and the model with which each client is scored.


def fedavg(setting):
    w = deepcopy(setting.initial_model)
    for t, cohort in setting.rounds():
        setting.average_into(w, {k: sgd(deepcopy(w), setting.batches(t, k)) for k in cohort})
    return w, [w] * CLIENTS


def ditto(setting, lam):
    """Algorithm 2 of Li et al. (2021). The paper leaves v⁰ open: here it is the first global model that k gets."""
    w = deepcopy(setting.initial_model)
    v = {}

    def personal_loss(model, x, y):
        return task_loss(model, x, y) + lam / 2 * (vector(model) - vector(w).detach()).square().sum()

    for t, cohort in setting.rounds():
        trained = {k: sgd(deepcopy(w), setting.batches(t, k)) for k in cohort}
        for k in cohort:
            sgd(v.setdefault(k, deepcopy(w)), setting.batches(t, k, phase=[1]), personal_loss)
        setting.average_into(w, trained)
    return w, [v.get(k, w) for k in range(CLIENTS)]


def fedrep(setting, head_epochs):
    """Algorithm 1 of Collins et al. (2021): the head is fitted to the fixed representation, which then moves."""
    body = deepcopy(setting.initial_model.body)
    models = [deepcopy(setting.initial_model) for _ in range(CLIENTS)]
    for t, cohort in setting.rounds():
        for k in cohort:
            models[k].body = deepcopy(body)
            sgd(models[k], setting.batches(t, k, head_epochs), only=models[k].head)
            sgd(models[k], setting.batches(t, k, phase=[1]), only=models[k].body)
        setting.average_into(body, {k: models[k].body for k in cohort})
    for model in models:
        model.body = body
    return body, models


def fedbabu(setting, finetune_epochs):
    """Oh et al. (2022): only the body is trained and averaged, and at the end each client fine-tunes everything."""
    w = deepcopy(setting.initial_model)
    for t, cohort in setting.rounds():
        bodies = {}
        for k in cohort:
            model = deepcopy(w)
            bodies[k] = sgd(model, setting.batches(t, k), only=model.body).body
        setting.average_into(w.body, bodies)
    return w, [sgd(deepcopy(w), setting.batches(ROUNDS, k, finetune_epochs, "personalize")) for k in range(CLIENTS)]


def moon(setting, mu, temperature):
    """Algorithm 1 of Li, He and Song (2021). A client that has no previous model has no contrastive loss."""
    w = deepcopy(setting.initial_model)
    previous = {}

    def loss_at(k):
        def loss(model, x, y):
            z = model.body(x)
            positive = torch.exp(cosine_similarity(z, w.body(x).detach()) / temperature)
            negative = torch.exp(cosine_similarity(z, previous[k].body(x).detach()) / temperature)
            return cross_entropy(model.head(z), y) - mu * torch.log(positive / (positive + negative)).mean()

        return loss if k in previous else task_loss

    for t, cohort in setting.rounds():
        trained = {k: sgd(deepcopy(w), setting.batches(t, k), loss_at(k)) for k in cohort}
        previous.update(trained)
        setting.average_into(w, trained)
    return w, [w] * CLIENTS


def feddyn(setting, alpha):
    """Algorithm 1 of Acar et al. (2021)."""
    w = deepcopy(setting.initial_model)
    h = torch.zeros_like(vector(w))
    gradients = [torch.zeros_like(h) for _ in range(CLIENTS)]

    def loss_at(k):
        def loss(model, x, y):
            distance = (vector(model) - vector(w).detach()).square().sum()
            return task_loss(model, x, y) - gradients[k] @ vector(model) + alpha / 2 * distance

        return loss

    for t, cohort in setting.rounds():
        theta = vector(w).detach()
        solutions = []
        for k in cohort:
            solution = vector(sgd(deepcopy(w), setting.batches(t, k), loss_at(k))).detach()
            gradients[k] = gradients[k] - alpha * (solution - theta)
            solutions.append(solution)
        h = h - alpha / CLIENTS * sum(solution - theta for solution in solutions)
        vector_to_parameters(sum(solutions) / len(solutions) - h / alpha, w.parameters())
    return w, [w] * CLIENTS


def fedsam(setting, rho):
    """Algorithm 1 of Qu et al. (2022): each step uses the gradient at w + rho · g / ‖g‖, on the same batch."""
    w = deepcopy(setting.initial_model)

    def perturbed_loss(model, x, y):
        weights = dict(model.named_parameters())
        g = torch.autograd.grad(task_loss(model, x, y), list(weights.values()))
        norm = parameters_to_vector(g).norm()
        perturbed = {name: weights[name] + rho * part / norm for name, part in zip(weights, g, strict=True)}
        return cross_entropy(torch.func.functional_call(model, perturbed, x), y)

    for t, cohort in setting.rounds():
        setting.average_into(w, {k: sgd(deepcopy(w), setting.batches(t, k), perturbed_loss) for k in cohort})
    return w, [w] * CLIENTS


def fedlc(setting, tau):
    """Zhang et al. (2022): log(1 + Σ exp(Δ(y, i) + f_i − f_y)) over i ≠ y, with Δ(y, i) = tau · (n_y^−¼ − n_i^−¼)."""
    w = deepcopy(setting.initial_model)

    def loss_at(k):
        margins = tau * torch.bincount(setting.y[k], minlength=4) ** -0.25  # It is infinite for a missing class.

        def loss(model, x, y):
            f = model(x)
            exponents = (margins[y, None] - margins) + f - f.gather(1, y[:, None])
            return torch.log(exponents.exp().sum(1)).mean()  # The term i = y is the 1.

        return loss

    for t, cohort in setting.rounds():
        setting.average_into(w, {k: sgd(deepcopy(w), setting.batches(t, k), loss_at(k)) for k in cohort})
    return w, [w] * CLIENTS


def test_the_setting_has_what_tells_the_algorithms_apart(options):
    setting = Setting(options)
    assert len({len(y) for y in setting.y}) == CLIENTS
    assert any(len(y.unique()) < 4 for y in setting.y)
    first, second, third = (set(cohort) for _, cohort in setting.rounds())
    assert (first - second) & third, "a client must come back to its state after a round away"
    assert (second | third) - first, "a client must join late"


@pytest.mark.parametrize(
    ("loop", "param"),
    [
        (fedavg, {}),
        (ditto, {"lam": 0.5}),
        (fedrep, {"head_epochs": 3}),
        (fedbabu, {"finetune_epochs": 3}),
        (moon, {"mu": 2.0, "temperature": 0.3}),
        (feddyn, {"alpha": 0.3}),
        (fedsam, {"rho": 0.2}),
        (fedlc, {"tau": 1.5}),
    ],
)
def test_a_strategy_gives_the_weights_of_its_paper_s_loop(run, options, loop, param):
    setting = Setting(options)
    shared, personal = loop(setting, **param)
    result = run(strategy=loop.__name__, param=param, **options)

    found = result.model if isinstance(shared, Net) else result.model.body
    torch.testing.assert_close(vector(found), vector(shared), rtol=0, atol=1e-5)
    averaged, _ = fedavg(setting)
    for k, expected in enumerate(personal):
        found = vector(result.client_model(k))
        torch.testing.assert_close(found, vector(expected), rtol=0, atol=1e-5)
        assert loop is fedavg or (found - vector(averaged)).abs().max() > 0.01
