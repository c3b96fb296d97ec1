from pathlib import Path

import numpy as np
import pytest
import torch

from flkit.datasets import loading as images
from flkit.horizontal import InputError


def test_the_server_stops_at_the_first_fall_and_restores_the_round_before(run):
    result = run(threshold=0, rounds=60, lr=0.01)
    curve = result.history["validation_accuracy"]
    summary = result.summary
    assert (summary["stopped_by"], summary["rounds_run"]) == ("threshold", curve[1:].diff().lt(0).idxmax())
    at_best = run(rounds=summary["best_round"], lr=0.01, select="last")
    assert summary["weights_sha256"] == at_best.summary["weights_sha256"]
    assert "fell more than 0 below its best" in str(result)


def test_a_minimum_delta_stops_sooner(run):
    exact, coarse = (run(patience=2, min_delta=delta, rounds=60).summary for delta in (0, 0.1))
    assert coarse["rounds_run"] < exact["rounds_run"]
    assert coarse["validation"]["accuracy"] == max(row["validation_accuracy"] for row in coarse["history"])


@pytest.mark.parametrize("rule", [{"client_patience": 2}, {"client_threshold": 0}])
def test_a_client_stops_by_itself_and_sends_its_best_epoch(run, rule):
    alone = {"clients": 1, "rounds": 1, "lr": 0.02}
    stopped = run(local_epochs=40, **rule, **alone).summary
    epochs = stopped["samples"] // 1078
    fixed = [run(local_epochs=count, **alone).summary for count in range(1, epochs + 1)]
    (sent,) = [summary for summary in fixed[:-1] if summary["weights_sha256"] == stopped["weights_sha256"]]
    assert epochs < 40
    assert sent["validation"]["accuracy"] == max(summary["validation"]["accuracy"] for summary in fixed)


def test_a_step_budget_ends_early_where_the_data_run_out_and_weights_stay_by_rows(run):
    Path("c.csv").write_text("0,1,2,3,4,5,6,7,8,9\n" + "\n".join(",".join([n] * 10) for n in ("2", "6", "80")))
    result = run(counts="c.csv", clients=3, local_steps=5, local_epochs=2, batch_size=20, rounds=1)
    assert result.client_history.query("round == 1")["samples"].tolist() == [40, 100, 100]
    assert result.summary["samples"] == 240
    assert run(local_steps=1000, local_epochs=1).summary["weights_sha256"] == run().summary["weights_sha256"]


def test_local_steps_go_on_past_the_end_of_an_epoch(run):
    options = {"clients": 2, "partition": "iid", "batch_size": 2000, "rounds": 1}
    by_steps = run(local_steps=50, **options).summary
    assert by_steps["samples"] == 50 * 1078
    assert by_steps["weights_sha256"] == run(local_epochs=50, **options).summary["weights_sha256"]


def test_an_update_counts_by_the_client_s_rows_whatever_its_steps(run):
    options = {"local_steps": 1, "rounds": 1, "optimizer": "sgd", "alpha": 0.1}
    joint = run(**options)
    alone = run(strategy="local", **options)
    parts = [alone.client_model(c["client"]).linear3.bias * c["train_rows"] for c in alone.summary["clients"]]
    torch.testing.assert_close(joint.model.linear3.bias, sum(parts) / 1078)


def test_the_server_s_own_score_equals_the_pooled_one_until_clients_hold_less(run):
    clients, server = (run(validation=who, fraction=0.5) for who in ("clients", "server"))
    assert server.history["validation_accuracy"].tolist() == clients.history["validation_accuracy"].tolist()
    assert "validation_accuracy" not in server.client_history
    Path("c.csv").write_text("0,1,2,3,4,5,6,7,8,9\n" + "50,50,0,0,0,0,0,0,0,0\n" * 2)
    clients, server = (
        run(counts="c.csv", clients=2, validation=who, rounds=5).summary for who in ("clients", "server")
    )
    assert clients["validation"]["accuracy"] > 0.9 > 0.25 > server["validation"]["accuracy"]
    assert np.sum(clients["confusion"]) == 540


def test_confidence_is_the_saved_model_s(run):
    result = run(rounds=3)
    data = images.load("digits")
    top = result.model(torch.from_numpy(data.x[data.rows["test"]]) / 16).softmax(1).max(1)
    right = top.indices.numpy() == data.y[data.rows["test"]]
    for kind, rows in (("right", right), ("wrong", ~right)):
        values = top.values.detach().numpy()[rows]
        found = result.summary["confidence"][kind]
        assert found["mean"] == pytest.approx(values.mean(), abs=1e-6)
        assert found["bins"] == np.histogram(values, 20, (0, 1))[0].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_delta": 0.01}, "part of --patience"),
        ({"client_patience": 1}, "Raise --local-epochs"),
        ({"client_threshold": 0, "local_epochs": 2, "strategy": "local"}, "A baseline stops by"),
        ({"validation": "server", "strategy": "fedper"}, "no whole model"),
    ],
)
def test_a_rule_that_could_do_nothing_is_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        run(**options)
