from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from flkit.horizontal import DivergedError, FlkitError, InputError, Spec
from flkit.horizontal.availability.estimate import estimate_for_all
from flkit.shared.tasks.metrics import MetricSums

HEADER = "0,1,2,3,4,5,6,7,8,9\n"


def weights(result):
    return result.summary["weights_sha256"]


@pytest.mark.parametrize(
    ("given", "spelled"),
    [
        ("0:1-2", ["0:1-2"]),
        (["2,1:3", "1: 5-"], ["1:3-3", "1:5-", "2:3-3"]),
        (["0:start", "1:middle", "2:end", "3:never"], ["0:1-2", "1:10-11", "2:19-20", "3:never"]),
    ],
)
def test_windows_are_spelled_out(given, spelled):
    assert Spec.build({"available": given, "rounds": 20}).available == spelled


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"available": "0"}, "takes CLIENT:FIRST-LAST"),
        ({"available": "0:0-2"}, "count from 1"),
        ({"available": "0:3-2"}, "first comes first"),
        ({"available": "3:1-2"}, "clients run from 0 to 2"),
        ({"available": "0:5-", "quorum": 3}, "No round would have"),
        ({"shapley": True, "strategy": "local"}, "Leave out --shapley"),
        ({"shapley": True, "clients": 101, "partition": "iid"}, "at most 100 clients per round"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        run(**options)


def test_a_schedule_with_no_absence_is_the_plain_run(run):
    plain = run()
    scheduled = run(available="0,1:1-", quorum=3)
    assert (weights(plain), plain.summary["history"]) == (weights(scheduled), scheduled.summary["history"])


def test_an_absent_client_neither_trains_nor_evaluates_and_may_rejoin(run):
    result = run(available=["0:1", "0:4-"], rounds=4, alpha=0.1)
    history = result.history
    clients = result.client_history.set_index(["round", "client"])
    assert history["absent"].tolist() == [[], [], [0], [0], []]
    assert history["clients_trained"].tolist() == [0, 3, 2, 2, 3]
    assert (history["bytes_down"] == history["clients_trained"] * 4 * 55_210).all()
    own = clients.loc[(3, 0), "validation_accuracy"]
    missing = history["missing"][3]
    assert history["accuracy_all"][3] == pytest.approx(missing * own + (1 - missing) * history["accuracy_present"][3])
    assert history["accuracy_all"][4] == history["accuracy_present"][4] == history["validation_accuracy"][4]
    assert "Absent: client 0 in rounds 2–3." in str(result)


def test_the_observer_steers_nothing(run, arrays):
    def outcome(name, shade):
        x = arrays["x_train"]
        held_out = np.where((arrays["y_train"] == 0)[:, None, None, None], shade, x).astype(np.uint8)
        np.savez(name, **arrays, x_val=held_out, y_val=arrays["y_train"])
        return run(dataset=name, counts="c.csv", clients=2, available="0:never", rounds=6, patience=2).history

    Path("c.csv").write_text("0,1,2\n30,0,0\n0,30,30")
    first = outcome("a.npz", 0)
    second = outcome("b.npz", 200)
    assert first["validation_accuracy"][1:].tolist() == second["validation_accuracy"][1:].tolist()


def test_the_best_round_is_not_fooled_by_who_is_present(run):
    Path("c.csv").write_text(HEADER + "100,100,100,100,100,100,100,0,0,0\n" + "0,0,0,0,0,0,0,50,50,50\n" * 2)
    result = run(counts="c.csv", available="0:1-8", rounds=14, local_epochs=2, report=True)
    history = result.history
    best = result.summary["best_round"]
    assert history["accuracy_present"].idxmax() > 8
    assert history["accuracy_all"][best] >= history["accuracy_all"][1:9].max() > history["accuracy_all"][14] + 0.1
    assert history["missing_by_class"][9] == [1] * 7 + [0] * 3
    assert (result.folder / "report/absence-accuracy.png").exists()


@pytest.mark.parametrize("rule", [{"threshold": 0.2}, {"patience": 2}])
def test_a_class_that_nobody_could_score_stops_no_run(run, rule):
    Path("c.csv").write_text(HEADER + "90,90,90,90,90,90,0,0,0,0\n" + "0,0,0,0,0,0,50,50,50,50\n" * 2)
    result = run(counts="c.csv", available=["0:1-5", "0:9-"], rounds=9, strategy="fedper", **rule)
    assert result.history["validation_accuracy"][6] < result.history["validation_accuracy"][5] - 0.2
    assert result.summary["rounds_run"] == 9


def test_a_round_that_nobody_could_score_is_not_the_best(run):
    Path("c.csv").write_text(HEADER + "90,90,90,90,90,90,90,90,90,90\n0,0,0,0,0,0,0,0,0,2\n")
    result = run(counts="c.csv", clients=2, available="0:1", rounds=3, seed=1, shapley=True, report=True)
    assert result.history["missing"].tolist() == [0, 0, 1, 1]
    assert result.summary["best_round"] == 1


def test_the_trimmed_mean_trims_among_those_who_came(run):
    options = {"clients": 10, "available": "0,1,2,3,4,5,6:never"}
    assert weights(run(strategy="trimmed-mean", **options)) == weights(run(strategy="median", **options))


def test_the_estimate_reweights_each_class_and_counts_an_unseen_one_as_wrong():
    seen = MetricSums.from_confusion(np.array([[9, 1, 0], [1, 1, 0], [0, 0, 0]]), {"loss": 6.0})
    found = estimate_for_all(seen, np.array([10, 70, 20]))
    assert (found.rows, found.scores()["loss"], found.scores()["accuracy"]) == (100, 0.5, pytest.approx(0.09 + 0.35))


@pytest.mark.parametrize("strategy", ["fedavgm", "scaffold", "fedper"])
def test_a_round_below_the_quorum_changes_nothing_and_resumes_alike(run, strategy):
    options = {"strategy": strategy, "optimizer": "sgd", "available": ["0:2", "0:5-"], "quorum": 3, "patience": 1}
    result = run(rounds=5, **options)
    assert result.history["skipped"].tolist() == [False, True, False, True, True, False]
    assert result.history["accuracy_all"][2:5].nunique() == result.history["validation_loss"][2:5].nunique() == 1
    assert result.history["bytes_down"][3] == 0
    run(rounds=3, out="cut", **options)
    assert run(rounds=5, out="cut", **options).summary["history"] == result.summary["history"]


def test_dropout_is_paired_by_seed(run):
    def absent(**options):
        return run(clients=20, dropout=0.3, rounds=10, local_steps=1, **options).history["absent"].tolist()

    first = absent()
    assert first == absent(strategy="fedadam") != absent(seed=1)
    assert sum(map(len, first)) == pytest.approx(60, abs=20)


def troubled(how):
    """A model that misbehaves in training on batches of 7 rows, which only client 1 has."""

    class Troubled(nn.Linear):
        def forward(self, x):
            logits = super().forward(x.flatten(1))
            if not (self.training and len(x) == 7):
                return logits
            if how == "raise":
                raise OSError("disk gone")
            return logits * torch.nan

    Path("c.csv").write_text(HEADER + "20,20,20,20,20,20,0,0,0,0\n0,0,0,0,0,0,0,0,0,7\n0,0,0,0,0,0,40,40,40,0")
    return {"counts": "c.csv", "model": lambda _, n: Troubled(64, n), "select": "last"}


@pytest.mark.parametrize(("how", "reason"), [("raise", "OSError: disk gone"), ("nan", "Its loss or its weights div")])
def test_a_client_that_fails_is_an_absence_and_is_named(run, how, reason, capsys):
    failed = run(progress=True, **troubled(how))
    assert f"Client 1 failed in round 2. {reason}" in capsys.readouterr().err
    assert weights(failed) == weights(run(available="1:never", **troubled(how)))
    assert failed.history["absent"].tolist() == [[], [1], [1]]
    assert f"Client 1 failed in rounds 1–2. {reason}" in str(failed)
    with pytest.raises(FlkitError, match=f"None of the 2 rounds had its quorum of 3.*{reason}"):
        run(quorum=3, **troubled(how))


def test_a_whole_cohort_that_blows_up_has_diverged(run):
    with pytest.raises(DivergedError):
        run(clients=10, fraction=0.3, optimizer="sgd", lr=1e6)


@pytest.mark.parametrize("validation", ["clients", "server"])
def test_a_round_s_shapley_values_sum_to_its_gain_and_change_nothing(run, validation):
    options = {"clients": 5, "fraction": 0.6, "rounds": 3, "validation": validation}
    result = run(shapley=True, report=True, **options)
    history = result.history[1:]
    assert history["shapley"].map(sum).tolist() == pytest.approx(history["shapley_gain"].tolist())
    assert history["shapley_gain"].tolist() == pytest.approx(result.history["validation_accuracy"].diff()[1:].tolist())
    assert weights(result) == weights(run(**options))
    assert (result.folder / "report/shapley.png").exists()


def test_twin_clients_get_the_same_value(run, arrays):
    twins = {name: np.tile(array[:3], (40, *[1] * (array.ndim - 1))) for name, array in arrays.items()}
    np.savez("twins.npz", **twins)
    Path("c.csv").write_text("0,1,2\n10,5,0\n10,5,0\n0,5,20")
    options = {"dataset": "twins.npz", "counts": "c.csv", "optimizer": "sgd", "lr": 0.1, "rounds": 1}
    first, second, third = run(shapley=True, **options).history["shapley"][1]
    assert first == pytest.approx(second) != third


def test_the_remedy_changes_nothing_while_all_are_there(run):
    assert weights(run(remedy="logit-adjustment")) == weights(run())


def test_the_remedy_keeps_classes_that_left_with_a_client(run):
    Path("c.csv").write_text(HEADER + "40,40,40,40,40,40,40,0,0,0\n" * 2 + "20,20,20,20,20,20,20,100,100,100\n")
    options = {"counts": "c.csv", "available": "2:1-10", "rounds": 13, "local_epochs": 3, "select": "last"}
    plain, helped = (np.array(run(**options, remedy=r).summary["confusion"])[7:] for r in (None, "logit-adjustment"))
    assert plain[:, 7:].trace() / plain.sum() < 0.05
    assert helped[:, 7:].trace() / helped.sum() > 0.2


def test_shapley_values_on_the_server_s_test_rows_sum_to_its_gain_and_steer_nothing(run):
    first, second = (run(rounds=n, select="last", shapley=True, shapley_rows="test") for n in (1, 2))
    gain = second.summary["test"]["accuracy"] - first.summary["test"]["accuracy"]
    assert sum(second.summary["history"][2]["shapley"]) == pytest.approx(gain)
    assert weights(second) == weights(run(select="last"))


def test_the_others_score_is_what_those_present_would_report(run):
    result = run(available="0:1", select="last", alpha=0.1).summary
    assert result["clients"][0]["others_macro_f1"] == pytest.approx(result["history"][-1]["macro_f1_present"])
