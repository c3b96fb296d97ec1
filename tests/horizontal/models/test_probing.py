import re
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from flkit.horizontal import InputError
from flkit.horizontal.models.loading import build
from flkit.horizontal.models.probing import layer_table, layers_in_order, looks_up_inputs, takes_integers


class Ending(nn.Module):
    def __init__(self, end, shape, n_classes):
        super().__init__()
        self.gate = nn.Sigmoid()
        self.out = nn.Linear(4, n_classes)
        self.end = end

    def forward(self, x):
        return self.end(self, self.out(self.gate(x)))


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda _, z: z.sigmoid(), "Ending.forward. Remove its last sigmoid"),
        (lambda net, z: net.gate(z[:, None]).view(len(z), -1).clone(), 'Sigmoid ("gate"). Remove its last sigmoid'),
        (lambda _, z: functional.softmax(z, 1), "Remove its last softmax"),
        (lambda _, z: (z.softmax(1) + (2 * z).softmax(1)) / 2, "Remove its last softmax"),
        (lambda _, z: z.log_softmax(1).exp(), "Remove its last softmax"),
        (lambda _, z: 1 / (1 + (-z).exp()), "Remove its last activation"),
        (lambda _, z: functional.hardsigmoid(z), "Remove its last sigmoid"),
        (lambda _, z: {"logits": z.sigmoid()}, "Remove its last sigmoid"),
        (lambda net, z: z if net.training else z.softmax(1), "probabilities, from"),
        (lambda net, z: z.sigmoid() if net.training else z, "probabilities in train mode"),
    ],
)
def test_a_model_that_ends_in_probabilities_is_refused_but_can_still_hold_stored_weights(end, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build(partial(Ending, end), (4,), 2, seed=0)
    assert isinstance(build(partial(Ending, end), (4,), 2, seed=0, for_training=False), Ending)


@pytest.mark.parametrize(
    "end",
    [
        lambda _, z: z,
        lambda _, z: z.log_softmax(1),
        lambda _, z: functional.logsigmoid(z),
        lambda _, z: z.relu(),
        lambda _, z: z * z.sigmoid(),
        lambda _, z: z / 10 + 0.5,
        lambda _, z: (z, z.softmax(1)),
    ],
)
def test_logits_are_accepted_even_where_they_start_between_0_and_1(end):
    for seed in range(5):
        assert isinstance(build(partial(Ending, end), (4,), 2, seed), Ending)


class Reader(nn.Module):
    def __init__(self, read, shape=(4,), n_classes=2):
        super().__init__()
        self.table = nn.Embedding(300, 4)
        self.linear = nn.Linear(4, 4)
        self.out = nn.LazyLinear(n_classes)
        self.read = read

    def forward(self, x):
        return self.out(self.read(self, x).flatten(1))


@pytest.mark.parametrize(
    ("read", "looks_up", "integers"),
    [
        (lambda net, x: net.table(x), True, True),
        (lambda net, x: net.table(x.long().clamp(0, 99).T + 1).transpose(0, 1), True, True),
        (lambda net, x: net.table.weight[x.long()], True, True),
        (lambda net, x: functional.one_hot(x, 300).float(), True, True),
        (lambda net, x: net.table(x[:, 0].long()) + net.linear(x), True, False),
        (lambda net, x: net.linear(x), False, False),
        (lambda net, x: x[..., None] + net.table(torch.arange(4).expand_as(x)), False, True),
        (lambda net, x: x[..., None] + net.table(torch.zeros_like(x, dtype=torch.long)), False, True),
        (lambda net, x: net.table(net.linear(x).argmax(1)), False, False),
    ],
)
def test_a_model_that_uses_its_inputs_as_ids_is_recognized(read, looks_up, integers):
    model = build(partial(Reader, read), (4,), 2, seed=0)
    for dtype in (torch.uint8, torch.int64, torch.float32):
        batch = torch.arange(8, dtype=dtype).view(2, 4)
        assert (looks_up_inputs(model, batch), takes_integers(model, batch)) == (looks_up, integers)
    assert layers_in_order(model, (4,))[-1] == layer_table(model, (4,))[-1]["layer"] == "out"
