import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.server.strategy import FedAvg
from scipy.stats import ttest_rel

from flkit import horizontal, vertical
from flkit.horizontal import FlkitError, InputError, studies
from flkit.horizontal.studies import find
from flkit.horizontal.studies.course import rankings
from flkit.horizontal.studies.course.grid import CourseGrid
from flkit.shared.parallel import workers
from flkit.shared.study.comparisons import compare_paired
from flkit.shared.study.study_file import StudyFile

BASE = 'base = { dataset = "digits", clients = 3, rounds = 2, precision = "fp32", device = "cpu" }\n'


def study(text, **options):
    Path("s.toml").write_text(text)
    return horizontal.study("s.toml", **{"workers": 2, "report": False, "progress": False} | options)


def stamps(result):
    return {path.parent.name: path.stat().st_mtime_ns for path in result.folder.glob("runs/*/summary.json")}


def test_cells_are_the_runs_that_they_name_and_a_shared_one_is_computed_once(run):
    result = study(BASE + 'seeds = [0, 5]\naxes = { strategy = ["fedavg", "centralized"], alpha = [1, 0.1] }')
    runs = result.runs.set_index(["strategy", "alpha", "seed"]).sort_index()
    assert (len(runs), len(stamps(result))) == (8, 6)
    alone = run(alpha=0.1, seed=5).summary
    assert result.open(runs["run"]["fedavg", 0.1, 5]).summary["weights_sha256"] == alone["weights_sha256"]
    row = result.table.query("strategy == 'fedavg' and alpha == 0.1").iloc[0]
    seeds = runs["test_accuracy"]["fedavg", 0.1]
    assert (row["seeds"], row["test_accuracy"], row["test_accuracy_std"]) == (2, seeds.mean(), seeds.std())
    assert len(result.history) == 8 * 3


def test_a_study_runs_where_it_cannot_fork(monkeypatch):
    class Local(FedAvg):
        pass

    forked = study(BASE, strategy=Local, out="forked")
    monkeypatch.setattr(workers, "_can_fork", lambda: False)
    assert study(BASE, strategy=Local, out="spawned").runs["test_loss"].equals(forked.runs["test_loss"])


def test_a_study_can_be_added_to_but_not_replaced():
    before = stamps(study(BASE + "seeds = [0]", out="s"))
    assert study(BASE + "seeds = [0, 7]", out="s", dry_run=True).runs["status"].tolist() == ["finished", "unfinished"]
    assert before.items() < stamps(study(BASE + "seeds = [0, 1]", out="s")).items()
    with pytest.raises(InputError, match="holds another study"):
        study(BASE + "seeds = [0, 2]", out="s")
    assert len(horizontal.load_study("s").runs) == 2


def test_an_edited_file_gets_its_own_folder_and_the_runs_that_it_shares():
    first = study(BASE + "seeds = [0, 1]")
    second = study(BASE + "seeds = [0, 2]")
    assert first.folder != second.folder
    assert len(stamps(first).items() & stamps(second).items()) == 1
    assert study(BASE + "seeds = [0, 1]").folder == first.folder


class Fragile(FedAvg):
    def aggregate_fit(self, server_round, results, failures):
        if server_round == 2 and Path("raise").exists():
            raise OSError("no luck")
        if server_round == 2 and Path("die").exists():
            os._exit(9)
        return super().aggregate_fit(server_round, results, failures)


@pytest.mark.parametrize(("how", "message"), [("raise", "OSError: no luck"), ("die", "Its process died")])
def test_a_failed_run_is_shown_and_retried(how, message):
    Path(how).touch()
    with pytest.raises(FlkitError, match=message):
        study(BASE, strategy=Fragile)
    failed = study(BASE + "axes.rounds = [2, 1]", strategy=Fragile, report=True)
    assert failed.runs["status"].tolist() == ["failed", "finished"]
    assert message in (failed.folder / "report.html").read_text()
    Path(how).unlink()
    assert set(study(BASE + "axes.rounds = [2, 1]", strategy=Fragile, out=failed.folder).runs["status"]) == {"finished"}


def test_a_diverged_run_stops_no_other_and_is_in_no_mean():
    result = study(BASE + "axes.lr = [1e9, 0.01]", report=True)
    assert result.runs["status"].tolist() == ["diverged", "finished"]
    assert result.table["seeds"].tolist() == [0, 1]
    assert "Training diverged in round 1" in (result.folder / "report.html").read_text()
    assert stamps(study(BASE + "axes.lr = [1e9, 0.01]")) == stamps(result)


TUNED = BASE + (
    'axes = { strategy = ["fedavg", "fedprox"], alpha = [1, 0.1] }\n'
    '[[tune]]\nwhere.strategy = "fedprox"\ngrid.lr = [1e-6, 1e9, 0.01]\nat.alpha = 0.5\n'
)


def test_a_cell_whose_trial_crashed_fails_and_does_not_take_the_best_of_the_rest():
    class Brittle(horizontal.Strategy):
        works: bool = True

        def aggregate(self, server, updates):
            return updates.mean if self.works else 1 / 0

    with pytest.raises(FlkitError, match=r"Its tuning trial .* failed\. .*division by zero"):
        study(BASE + "seeds = [0]\n[[tune]]\ngrid.param.works = [true, false]", strategy=Brittle)


def test_tuning_takes_the_best_value_on_validation_and_passes_over_divergence():
    result = study(TUNED)
    assert result.tuning["chosen"].tolist() == [False, False, True]
    assert result.tuning["status"].tolist() == ["finished", "diverged", "finished"]
    assert [result.open(name).summary["spec"]["lr"] for name in result.runs["run"]] == [0.001, 0.001, 0.01, 0.01]
    assert len(stamps(result)) == 3 + 4
    trial = horizontal.load(result.folder / "runs" / result.cells[-1].choices[-1].trials[0]).summary
    assert (trial["spec"]["seed"], trial["spec"]["alpha"]) == (100, 0.5)
    assert result.tuning["validation_accuracy"].iloc[-1] == trial["validation"]["accuracy"]


def test_a_flag_takes_the_place_of_an_axis_or_a_grid():
    result = study(TUNED, lr=0.02, alpha="3", seed=7)
    specs = [result.open(name).summary["spec"] for name in result.runs["run"]]
    assert [(spec["lr"], spec["alpha"], spec["seed"]) for spec in specs] == [(0.02, 3, 7)] * 2
    assert result.tuning.empty
    assert result.runs["alpha"].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (BASE + "axes.pace = [{ lr = 0.1 }, { lr = 0.2 }]", {"lr": 0.3}, "cannot be overridden"),
        (TUNED.replace("lr = [1e-6, 1e9, 0.01]", "pace = [{ lr = 0.1 }]"), {"lr": 0.3}, "cannot be overridden"),
        (TUNED.replace('where.strategy = "fedprox"', 'where.strategy = "fedprx"'), {"rounds": 1}, "No cell has"),
        (studies.BUILT_IN["course"].read_text(), {"dataset": "digits", "strategy": "fedavg"}, "course analysis needs"),
        (studies.BUILT_IN["course"].read_text(), {"dataset": "digits", "partition": "iid"}, "course analysis needs"),
    ],
    ids=["axis", "grid", "where", "baselines", "alpha"],
)
def test_a_flag_that_would_make_a_label_untrue_is_refused(text, flags, message):
    with pytest.raises(InputError, match=message):
        study(text, **flags)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "axes.alpha = [1, 0]", "In the cell alpha=0: --alpha should be greater than 0"),
        (BASE + "axes.alhpa = [1]", 'Did you mean "alpha"'),
        (BASE + 'axes.strategy = ["fedavg", "fedbn"]', "strategy=fedbn: fedbn keeps BatchNorm"),
        (BASE + "axes.clients = [3, 900]", "too few for 900 clients"),
        (BASE + "axes.alpha = [1, 1.0]", "has 1 twice"),
        (BASE + "axes.alpha = 1", "must give alpha a list"),
        (BASE + "axes.seed = [0, 1]", r"seeds = \[0, 1\]"),
        (BASE + "axes = { lr = [0.1], pace = [{ lr = 0.2 }] }", "both set lr"),
        (BASE + "seeds = [1, 1]", "each once"),
        (BASE + "axis.alpha = [1]", 'Did you mean "axes"'),
        (BASE + "axes.alpha = [1", "not valid TOML"),
        (BASE + f"axes = {{ rounds = {list(range(200))}, clients = {list(range(200))} }}", "40,000 cells"),
        (TUNED.replace('where.strategy = "fedprox"', 'where.strategy = "fedprocs"'), "No cell has"),
        (TUNED.replace("grid.lr", "grid.alpha"), "sets alpha, which a"),
        (TUNED.replace("1e9", "-1"), "--lr should be greater than 0"),
    ],
)
def test_every_cell_is_checked_before_anything_is_written(text, message):
    with pytest.raises(InputError, match=message):
        study(text)
    assert not Path("runs").exists()


def test_paths_in_a_file_are_from_its_folder():
    Path("sub").mkdir()
    Path("sub/c.csv").write_text("0,1,2,3,4,5,6,7,8,9\n" + "20,20,20,20,20,20,20,20,20,20\n" * 3)
    Path("sub/net.py").write_text(
        "from torch import nn\ndef Net(s, n): return nn.Sequential(nn.Flatten(), nn.Linear(64, n))"
    )
    Path("sub/s.toml").write_text(BASE.replace("{", '{ counts = "c.csv", model = "net.py:Net",'))
    result = horizontal.study("sub/s.toml", report=False, progress=False)
    assert result.runs[["status", "samples"]].to_numpy().tolist() == [["finished", 1200]]


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("name", ["course", "stopping"])
def test_built_in_studies_are_valid_and_report_before_any_run(name, quick, capsys):
    result = horizontal.study(name, dataset="digits", quick=quick, dry_run=True)
    assert set(result.runs["status"]) == {"unfinished"}
    assert "Runs to do: " in capsys.readouterr().err
    assert not Path("runs").exists()
    result.write_report()
    assert ("quick version" in (result.folder / "report.html").read_text()) == quick


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[3].glob("examples/*.toml")), ids=lambda path: path.stem)
def test_example_studies_are_valid(path):
    for point in StudyFile.read(path, quick=False).combinations({}):
        assert horizontal.Spec.build({key: value for key, value in point.options.items() if "." not in key}).rounds


def test_the_course_report_answers_from_its_numbers_also_when_half_finished():
    text = studies.BUILT_IN["course"].read_text().replace("[1000, 1, 0.5, 0.1]", "[1000, 0.1]")
    text = text.replace('["adam", "sgd"]', '["adam"]').partition("[[tune]]")[0].replace('"fedavgm", "fedadam", ', "")
    result = study(text, dataset="digits", rounds=4, clients=3, report=True)
    page = (result.folder / "report.md").read_text()
    runs = result.runs.set_index(["strategy", "alpha"]).sort_index()
    own = runs.loc["fedper", 0.1]["personalized_accuracy"]
    fedavg = runs.loc["fedavg", 0.1]["test_accuracy"]
    low, high = ttest_rel(own, fedavg).confidence_interval()
    assert f"{100 * (own.mean() - fedavg.mean()):+.2f} \\[{100 * low:+.2f}, {100 * high:+.2f}\\]" in page
    assert f"{100 * fedavg.mean():.1f}±{100 * fedavg.std():.1f}" in page
    figures = {path.stem for path in result.folder.glob("report/*.png")}
    assert {
        "accuracy-against-hd",
        "samples",
        "alpha-0.1-bubbles",
        "local-2-confidence",
        "centralized-1-history",
    } <= figures
    for name in result.runs["run"][::2]:
        shutil.rmtree(result.folder / "runs" / name)
    half = horizontal.load_study(result.folder)
    half.rebuild_report()
    assert half.summary["status"] == "unfinished"
    assert "unfinished" in (result.folder / "report.html").read_text()


def answers(scores):
    """From each strategy's test accuracy at alpha 1000, 1 and 0.1, a seed; None has diverged."""
    cells = {
        (alpha, name): [
            {"seed": seed, "status": "finished" if score else "diverged", "measures": {"test_accuracy": score}}
            for seed, score in enumerate(seeds)
        ]
        for name, by_alpha in scores.items()
        for alpha, seeds in zip((1000, 1, 0.1), by_alpha, strict=True)
    }
    grid = CourseGrid([1000, 1, 0.1], list(scores), cells)
    questions = (rankings.similarity_answer, rankings.degradation_answer, rankings.improvement_answer)
    return [answer(grid).text for answer in questions]


def test_the_questions_find_what_is_there_and_do_not_rank_a_diverging_strategy():
    noise = np.array([0.0001, -0.0001, 0])
    fedavg = [[level] * 3 for level in (0.9, 0.88, 0.7)]
    robust = [level + noise for level in (0.9, 0.86, 0.85)]
    robust[0] = 0.9 - noise
    alike, degrading, improving = answers({"fedavg": fedavg, "robust": robust})
    assert alike.startswith("Yes.")
    assert "robust loses least; in points: robust 5.0, fedavg 20.0. Detectably larger losses: fedavg" in degrading
    assert "Detectably reversed: fedavg and robust." in degrading
    assert "at one alpha: robust +4.33" in improving
    assert "Detectably worse: robust, alpha 1 -2.00" in improving
    lucky = [0.95 + noise, 0.95 + noise, [0.95, None, None]]
    alike, degrading, *_ = answers({"fedavg": fedavg, "robust": robust, "lucky": lucky})
    assert alike.startswith("No.")
    assert "robust loses least" in degrading
    assert "missing for lucky (diverged)" in degrading


def test_the_worth_study_sets_the_federation_against_both_baselines():
    result = horizontal.study("worth", dataset="digits", clients=3, rounds=2, progress=False)
    common, own = (
        result.runs.pivot(index="seed", columns="strategy", values=v) for v in ("test_accuracy", "mean_client_accuracy")
    )
    for name, one, other in (
        ("fedavg − local", common["fedavg"], common["local"]),
        ("fedavg − local, on each client's own rows", own["fedavg"], own["local"]),
        ("centralized − fedavg", common["centralized"], common["fedavg"]),
    ):
        low, high = ttest_rel(one, other).confidence_interval()
        assert f"{name}: {100 * (one - other).mean():+.2f} [{100 * low:+.2f}, {100 * high:+.2f}]" in str(result)
    assert "Against the baselines" in (result.folder / "report.md").read_text()


def test_the_worth_file_says_what_accuracy_hides_in_a_table(patients):
    rare = patients.assign(ill=patients["age"] > 75)
    rare.assign(discharge=rare["ill"]).to_csv("t.csv", index=False)
    result = horizontal.study(
        find("worth"), dataset="t.csv", label="ill", client_column="site", rounds=2, progress=False
    )
    sizes = np.sum(result.open(result.runs["run"][0]).summary["confusion"], axis=1)
    said = " ".join(str(result).split())
    assert f"commonest class has accuracy {sizes.max() / sizes.sum():.3f}" in said
    assert said.count('Column "discharge"') == 1
    assert "Each site" in (result.folder / "report.md").read_text()


def test_the_stopping_report_prices_each_criterion():
    criteria = 'axes.criterion = [{ label = "never" }, { label = "brief", local_steps = 1 }]'
    result = study(f'analysis = "stopping"\nseeds = [0, 1]\n{BASE}{criteria}', report=True)
    assert f'"brief" takes {3 * 32 / 1078:.0%} of the samples and 100% of the bytes' in " ".join(str(result).split())
    assert {"samples-1", "bytes-1"} <= {path.stem for path in result.folder.glob("report/*.png")}


@pytest.mark.parametrize(
    ("differences", "others", "verdict"),
    [
        ([0.03, 0.031, 0.032], 0, "higher"),
        ([-0.003, -0.0031, -0.0032], 0, "lower, yet similar"),
        ([0.001, -0.001, 0], 0, "similar"),
        ([0.02, -0.02, 0], 0, "no detectable difference"),
        ([0.02, 0.03, 0.04], 0, "higher"),
        ([0.02, 0.03, 0.04], 3, "higher, but not after correction"),
        ([0.002, 0.002], 0, "no spread: descriptive"),
        ([0.5, None], 0, "one seed: descriptive"),
    ],
)
def test_the_words_that_a_difference_earns(differences, others, verdict):
    noise = {str(number): pd.Series([0.1, -0.1]) for number in range(others)}
    assert compare_paired({"it": pd.Series(differences, dtype=float)} | noise)[0].verdict() == verdict


def test_the_same_runner_serves_vertical_comparisons():
    Path("v.toml").write_text("base = { folds = 2, repeats = 1, epochs = 2 }\naxes.clients = [2, 4]")
    result = vertical.study("v.toml", progress=False)
    alone = vertical.pima(folds=2, repeats=1, epochs=2, clients=4, report=False, progress=False)
    assert result.runs["split_auc"][1] == alone.summary["models"]["split"]["auc"]["mean"]
    assert (result.folder / "report.html").exists()
