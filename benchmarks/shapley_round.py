"""One round's Shapley values for 10 clients, beside uncached permutation sampling in plain PyTorch at equal error.

All 1,024 coalitions are scored once, which gives the true values and so each method's error.
"""

import copy
import time

import numpy as np
import torch

from flkit.horizontal.engines.simulated import simulate
from flkit.horizontal.experiment import Experiment
from flkit.horizontal.rounds import RoundLoop
from flkit.horizontal.spec import Spec
from flkit.shared.stats.shapley import shapley

CLIENTS = 10
ROUND = 2
TIMED_ORDERS = 3
DRAWS = 200
experiment = Experiment.prepare(Spec.build({"clients": CLIENTS, "device": "cpu", "shapley": True}))
rng = np.random.default_rng(0)
model = copy.deepcopy(experiment.model).eval()
rows = experiment.data.rows["validation"]
x = experiment.samples.inputs(rows)
y = torch.from_numpy(experiment.data.y[rows])


@torch.no_grad()
def plain_order(updates: list[tuple[dict, int]]) -> None:
    """Score every prefix of one random order of the clients, given as their weights and sizes."""
    order = [updates[client] for client in rng.permutation(CLIENTS)]
    for members in (order[:size] for size in range(1, CLIENTS + 1)):
        total = sum(size for _, size in members)
        mean = {name: sum(weights[name] * (size / total) for weights, size in members) for name in members[0][0]}
        model.load_state_dict({name: torch.from_numpy(array) for name, array in mean.items()})
        (torch.cat([model(batch).argmax(1) for batch in x.split(256)]) == y).float().mean().item()


def work(federation, _, score_centrally) -> None:
    """Train up to the round in question, and time both methods on it."""
    spec = experiment.spec
    loop = RoundLoop(experiment, federation, score_centrally)
    state = loop.start()[0]
    for _ in range(ROUND):
        before = state.weights
        state, events = loop.step(state)
    game = loop.game(before, state, events)
    worth = {}

    began = time.perf_counter()
    shapley(game, CLIENTS, spec.coalitions, rng)
    ours = time.perf_counter() - began
    began = time.perf_counter()
    for _ in range(TIMED_ORDERS):
        plain_order(list(zip(events.client_weights, [reply.n_rows for reply in events.trained], strict=True)))
    per_order = (time.perf_counter() - began) / TIMED_ORDERS

    def scored_once(coalitions: list) -> list[float]:
        if not worth:
            worth.update(zip(coalitions, game(coalitions), strict=True))
        return [worth[coalition] for coalition in coalitions]

    exact = shapley(scored_once, CLIENTS, 1000, rng).values
    error = np.mean([(shapley(scored_once, CLIENTS, spec.coalitions, rng).values - exact) ** 2 for _ in range(DRAWS)])
    gains = np.empty((50 * DRAWS, CLIENTS))
    for row in gains:
        order = rng.permutation(CLIENTS).tolist()
        row[order] = np.diff([worth[frozenset(order[:size])] for size in range(CLIENTS + 1)])
    orders = np.mean((gains - exact) ** 2) / error
    print(f"flkit: {ours:.1f} s, root mean square error {error**0.5:.4f}; the values' spread is {exact.std():.4f}")
    ratio = orders * per_order / ours
    print(f"permutations: {orders:.0f} orders of {per_order:.2f} s for that error; {ratio:.0f}× as long")


simulate(experiment, experiment.network.plan, work)
