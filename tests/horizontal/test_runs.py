import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from flkit import horizontal
from flkit.datasets import loading as images
from flkit.datasets.images import builtin
from flkit.horizontal import DivergedError, InputError
from flkit.shared.training.loop import Trainer

STRATEGIES = ["fedavg", "fedprox", "fedavgm", "fedadam", "fedper", "centralized", "local"]


def outcome(result):
    return {key: value for key, value in result.summary.items() if key != "seconds"}


@pytest.mark.parametrize("strategy", [*STRATEGIES, "fedyogi", "fedadagrad", "scaffold"])
def test_neither_an_extension_nor_the_workers_change_the_result(run, strategy):
    options = {"strategy": strategy, "model": "course-cnn", "fraction": 0.7, "precision": "auto", "select": "last"}
    options["optimizer"] = "sgd" if strategy == "scaffold" else "adam"
    run(out="grown", rounds=2, **options)
    assert outcome(run(out="grown", rounds=4, workers=2, **options)) == outcome(run(rounds=4, **options))


@pytest.mark.parametrize("strategy", ["fedadam", "fedper"])
def test_a_run_resumes_whichever_write_it_died_at(run, strategy, monkeypatch):
    class Died(BaseException):
        pass

    def write_or_die(*arguments):
        if next(writes) == fatal:
            raise Died
        return write(*arguments)

    expected = outcome(run(strategy=strategy))
    write = Path.replace
    monkeypatch.setattr(Path, "replace", write_or_die)
    for fatal in range(9):
        writes = iter(range(99))
        with pytest.raises(Died):
            run(strategy=strategy, out=f"died{fatal}")
        assert outcome(run(strategy=strategy, out=f"died{fatal}")) == expected


def test_a_finished_run_returns_as_it_is_and_refuses_other_specs(run):
    first = run(out="done")
    files = {path: path.stat().st_mtime_ns for path in first.folder.rglob("[!.]*")}
    assert run(out="done", workers=2).summary == first.summary
    for other, message in (({"lr": 0.1}, "lr is 0.001 there and 0.1 here"), ({"rounds": 1}, "already holds 2")):
        with pytest.raises(InputError, match=message):
            run(out="done", **other)
    assert {path: path.stat().st_mtime_ns for path in files} == files


def test_an_edited_model_or_data_file_is_another_run(run, arrays):
    def model_with(activation):
        class Net(nn.Linear):
            def __init__(self, shape, n_classes):
                super().__init__(432, n_classes)

            def forward(self, x):
                return super().forward(activation(x.flatten(1)))

        return Net

    def folder(activation):
        return run(dataset="data.npz", model=model_with(activation), out=None).folder

    np.savez("data.npz", **arrays)
    first = folder(torch.sin)
    assert folder(torch.sin) == first != folder(torch.cos)
    assert folder(nn.functional.dropout) != folder(lambda x: nn.functional.dropout(x, training=torch.is_grad_enabled()))
    arrays["x_train"][0, 0, 0, 0] += 1
    np.savez("data.npz", **arrays)
    assert folder(torch.sin) != first


@pytest.mark.parametrize("strategy", ["fedavg", "fedper", "centralized", "local"])
def test_test_rows_choose_nothing(run, arrays, strategy):
    np.savez("a.npz", **arrays)
    np.savez("b.npz", **arrays | {"y_test": (arrays["y_test"] + 1) % 3})
    a, b = (run(dataset=name, strategy=strategy, rounds=6).summary for name in ("a.npz", "b.npz"))
    assert (a["weights_sha256"], a["history"]) == (b["weights_sha256"], b["history"])
    assert a["test"]["accuracy"] > b["test"]["accuracy"]


def test_patience_stops_and_restores_the_best_round(run):
    stopped = run(strategy="centralized", rounds=None)
    best = stopped.summary["best_round"]
    assert best == stopped.history["validation_accuracy"].idxmax() == stopped.summary["rounds_run"] - 3
    cut_short = run(strategy="centralized", rounds=best, select="last")
    assert stopped.summary["weights_sha256"] == cut_short.summary["weights_sha256"]


def test_the_reported_score_is_the_saved_model_s(run):
    result = horizontal.load(run(model="course-cnn", precision="auto", local_epochs=3).folder)
    data = images.load("digits")
    for split in ("validation", "test"):
        x, y = (torch.from_numpy(array[data.rows[split]]) for array in (data.x, data.y))
        logits = result.model(x / result.data["scale"])
        assert result.summary[split]["accuracy"] == pytest.approx((logits.argmax(1) == y).float().mean().item())
        assert result.summary[split]["loss"] == pytest.approx(nn.functional.cross_entropy(logits, y).item(), rel=1e-4)


def test_runs_that_share_a_seed_are_paired(run):
    def draws(**options):
        result = run(clients=10, fraction=0.3, **options)
        trained = result.client_history.dropna(subset="train_loss")
        return result.summary["history"][0], trained["client"].tolist()

    assert draws() == draws(strategy="fedadam") != draws(seed=1)


@pytest.mark.parametrize("strategy", ["fedavg", "local"])
def test_a_diverged_run_says_so_and_saves_no_model(run, strategy):
    with pytest.raises(DivergedError, match="round 1"):
        run(strategy=strategy, optimizer="sgd", lr=1e6, out="wild")
    assert json.loads(Path("wild/summary.json").read_text())["status"] == "diverged"
    assert not Path("wild/model.safetensors").exists()
    with pytest.raises(InputError, match="no result"):
        horizontal.load("wild")


def test_clients_too_small_for_held_out_rows_still_take_part(run):
    for strategy in ("fedper", "local"):
        result = run(strategy=strategy, clients=250, partition="iid", rounds=1, model=lambda _, n: linear(n))
        assert result.summary["history"][1]["clients_trained"] == 250
        assert sum(client["test_rows"] for client in result.summary["clients"]) == 540


def linear(n_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Linear(8, n_classes))


def test_class_names_stay_text_in_the_report(run, arrays):
    names = np.array(["<script>alert(1)</script>", "$\\oops{$", "[a](b)|c"])
    np.savez("data.npz", **arrays, class_names=names)
    result = run(dataset="data.npz", report=True, rounds=1, lr=1e-9)
    page, markdown = ((result.folder / name).read_text(encoding="utf-8") for name in ("report.html", "report.md"))
    assert "&lt;script&gt;" in page
    assert "<script>" not in page + markdown
    assert page.count("data:image/png") == 4
    assert result.plot().get_xlabel() == "round"


@pytest.mark.skipif(not builtin.DEBIAN_FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_defaults_learn_real_fashion_mnist():
    summary = horizontal.run(rounds=3, report=False).summary
    assert summary["parameters"] == 217_994
    assert summary["test"]["accuracy"] > 0.7


def test_each_round_has_its_own_cohort_and_each_training_its_own_seed(run, monkeypatch):
    jobs = []
    execute = Trainer.together
    monkeypatch.setattr(Trainer, "together", lambda self, some: jobs.extend(some) or execute(self, some))
    trained = run(clients=4, fraction=0.5, rounds=8).client_history.dropna(subset="train_loss")
    assert set(trained["client"]) == {0, 1, 2, 3}
    assert len({job.seed for job in jobs if job.config}) == 16


def test_a_shorter_run_survives_its_extension(run):
    short = run(out=None)
    longer = run(out=None, rounds=4)
    again = run(out=None)
    assert short.folder == longer.folder != again.folder
    torch.testing.assert_close(short.model.state_dict(), again.model.state_dict(), rtol=0, atol=0)


def test_features_train_alike_in_any_unit(run, arrays):
    means = {key: value.mean(axis=(1, 2)) if key[0] == "x" else value for key, value in arrays.items()}
    np.savez("a.npz", **means)
    np.savez("b.npz", **{k: v * [1, 1e3, 1e-3] + [5, 0, 0] if k[0] == "x" else v for k, v in means.items()})
    a = run(dataset="a.npz")
    b = run(dataset="b.npz")
    assert a.summary["test"] == pytest.approx(b.summary["test"], rel=1e-3)
    x = torch.tensor((means["x_test"] - a.data["offset"]) / a.data["scale"], dtype=torch.float32)
    loss = nn.functional.cross_entropy(a.model(x), torch.tensor(means["y_test"]))
    assert a.summary["test"]["loss"] == pytest.approx(loss.item(), rel=1e-4)
