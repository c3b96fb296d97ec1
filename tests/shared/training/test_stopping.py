import math

import pytest

from flkit.shared.training.stopping import EarlyStopping, StoppingRule


def stop(rule, scores, losses=None):
    watch = EarlyStopping()
    for round_, (score, loss) in enumerate(zip(scores, losses or [math.inf] * len(scores), strict=True), start=1):
        if (watch := watch.after(rule, round_, score, loss)).reason(rule):
            break
    return watch.last_round, watch.best_round, watch.reason(rule)


@pytest.mark.parametrize(
    ("rule", "scores", "expected"),
    [
        (StoppingRule(), [0.5, 0.1, 0.1, 0.1], (4, 1, None)),
        (StoppingRule(2), [0.5, 0.6, 0.6, 0.55, 0.9], (4, 2, "patience")),
        (StoppingRule(2, 0.01), [0.8, 0.805, 0.81, 0.9], (3, 3, "patience")),
        (StoppingRule(2, 0.01), [0.8, 0.806, 0.812, 0.818, 0.824], (5, 5, None)),
        (StoppingRule(threshold=0), [0.5, 0.6, 0.6, 0.59, 0.9], (4, 2, "threshold")),
        (StoppingRule(threshold=0.01), [0.81, 0.80, 0.805, 0.79, 0.9], (4, 1, "threshold")),
        (StoppingRule(5, threshold=0.2), [0.5, 0.4, 0.2], (3, 1, "threshold")),
    ],
)
def test_when_a_rule_stops_and_which_round_it_keeps(rule, scores, expected):
    assert stop(rule, scores) == expected


def test_a_falling_loss_is_progress_unless_the_score_is_perfect():
    assert stop(StoppingRule(2), [0.5, 0.4, 0.4, 0.5, 0.5, 0.5, 0.9], [4, 3, 2, 1, 2, 2, 0]) == (6, 4, "patience")
    assert stop(StoppingRule(2), [1, 1, 1, 1], [4, 3, 2, 1]) == (3, 1, "patience")


def test_of_equal_scores_the_lowest_loss_is_selected_and_gives_no_patience_back():
    watch = EarlyStopping()
    rule = StoppingRule(patience=3)
    for round_, (score, loss) in enumerate([(0.9, 0.5), (0.9, 0.3), (0.9, 0.4), (0.8, 0.1)], start=1):
        watch = watch.after(rule, round_, score).untied(score, loss)
    assert (watch.best_round, watch.reason(rule)) == (2, "patience")
