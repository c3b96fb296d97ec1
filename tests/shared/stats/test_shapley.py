from itertools import permutations

import numpy as np
import pytest

from flkit.shared.stats.shapley import shapley


def values(worth, players, budget, seed=0, asked=None):
    def game(coalitions):
        if asked is not None:
            asked.extend(coalitions)
        return [worth(coalition) for coalition in coalitions]

    return shapley(game, players, budget, np.random.default_rng(seed))


def rugged(coalition):
    return np.sin(sum(player**2 + 1 for player in coalition)) / 10 + sum(coalition) ** 0.5


def test_the_glove_game_has_its_known_values():
    gloves = values(lambda coalition: float(0 in coalition and bool(coalition & {1, 2})), 4, 12)
    assert gloves.values == pytest.approx([2 / 3, 1 / 6, 1 / 6, 0])


@pytest.mark.parametrize("players", range(1, 7))
def test_few_players_get_the_mean_over_all_orders_with_each_coalition_scored_once(players):
    orders = list(permutations(range(players)))
    asked = []
    gains = [[rugged(o[: o.index(p) + 1]) - rugged(o[: o.index(p)]) for p in range(players)] for o in orders]
    shares = values(rugged, players, 12, asked=asked)
    assert shares.values == pytest.approx(np.mean(gains, axis=0))
    assert not shares.errors.any()
    assert len(asked) == len(set(asked)) == 2**players


@pytest.mark.parametrize("players", [7, 11])
def test_sampled_values_sum_to_the_gain_and_know_their_error(players):
    exact = values(rugged, players, 1000)
    sampled = [values(rugged, players, 12, seed) for seed in range(30)]
    assert [shares.values.sum() for shares in sampled] == pytest.approx([exact.gain] * 30)
    actual = np.mean([(shares.values - exact.values) ** 2 for shares in sampled]) ** 0.5
    assert np.mean([shares.errors**2 for shares in sampled]) ** 0.5 == pytest.approx(actual, rel=0.35)


@pytest.mark.parametrize(("players", "budget"), [(7, 6), (10, 12), (31, 6), (100, 6)])
def test_what_adds_up_is_found_exactly_within_the_budget(players, budget):
    asked = []
    shares = values(lambda coalition: sum(coalition) + len(coalition) ** 0.5, players, budget, asked=asked)
    assert shares.values == pytest.approx(np.arange(players) + players**-0.5, abs=1e-6)
    assert len(asked) <= budget * players + 2
