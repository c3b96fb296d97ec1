import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flkit import horizontal
from flkit.horizontal import InputError, rounds
from flkit.horizontal.studies.failures import verdicts
from flkit.shared.storage.run_folder import RunFolder
from flkit.shared.study.comparisons import compare_paired

QUIET = {"workers": 2, "report": False, "progress": False}
BASE = 'base = { dataset = "digits", clients = 3, rounds = 6, precision = "fp32", device = "cpu" }\n'
SCENARIOS = [
    {},
    {"available": "0:start"},
    {"available": "0:start", "remedy": "logit-adjustment"},
    {"available": "0:middle"},
    {"available": "0:end"},
    {"rounds": 4},
]


def study(text, **options):
    Path("s.toml").write_text(text)
    return horizontal.study("s.toml", **QUIET | options)


def scenarios():
    tables = (", ".join(f"{key} = {json.dumps(value)}" for key, value in s.items()) for s in SCENARIOS)
    return BASE + "axes.scenario = [" + ", ".join(f"{{{table}}}" for table in tables) + "]\n"


@pytest.mark.parametrize("options", [{}, {"strategy": "scaffold", "optimizer": "sgd"}, {"strategy": "fedper"}])
def test_a_shared_prefix_equals_the_run_from_scratch(run, options, monkeypatch):
    step = rounds.RoundLoop.step

    def counted(loop, state):
        with Path("steps").open("a") as file:
            file.write(".")
        return step(loop, state)

    with monkeypatch.context() as patch:
        patch.setattr(rounds.RoundLoop, "step", counted)
        result = study(scenarios(), workers=1, **options)
    # Of 34 rounds, both starts share 2 with the whole run and the short run 4, and the end shares 2 with the middle.
    assert len(Path("steps").read_text()) == 34 - 2 - 2 - 4 - 2
    assert not (result.folder / ".scratch").exists()
    for scenario, name in zip(SCENARIOS, result.runs["run"], strict=True):
        shared = result.open(name).summary
        alone = run(**{"rounds": 6} | options | scenario).summary
        for key in ("weights_sha256", "history", "clients", "test"):
            assert shared[key] == alone[key]


def test_only_runs_some_cells_and_the_same_command_without_it_the_rest():
    text = BASE + "seeds = [0, 1]\naxes.alpha = [1.0, 0.1, 0.5]\n"
    some = study(text, only=["alpha=1,0.1", "seed=1"], rounds=1)
    assert some.runs.query("status == 'finished'")[["alpha", "seed"]].to_numpy().tolist() == [[1, 1], [0.1, 1]]
    rest = study(text, rounds=1)
    assert (rest.folder, rest.summary["counts"]["finished"]) == (some.folder, 6)


@pytest.mark.parametrize(("only", "message"), [("alfa=1", 'no "alfa"'), ("alpha=2", 'No cell has alpha "2"')])
def test_only_refuses_what_the_study_lacks(only, message):
    with pytest.raises(InputError, match=message):
        study(BASE + "axes.alpha = [1, 0.1]\n", only=only)


@pytest.mark.parametrize(
    ("effects", "verdict"),
    [
        ([0.05, 0.06, 0.07], "holds"),
        ([-0.05, -0.06, -0.07], "does not hold"),
        ([0.001, -0.001, 0.0], "does not hold"),
        ([0.1, -0.02, 0.05], "too close to call"),
        ([0.02], "holds"),
        ([0.005], "too close to call"),
        ([-0.02], "does not hold"),
    ],
)
def test_a_verdict_follows_its_effect(effects, verdict):
    assert verdicts.verdict(compare_paired({"": pd.Series(effects)})[0]) == verdict


def test_the_failures_study_computes_each_finding_from_its_paired_runs():
    options = {"dataset": "digits", "quick": True, "precision": "fp32", "device": "cpu"} | QUIET
    larger = horizontal.study("failures", only=["part=size", "clients=6", "skew=base skew"], **options)
    assert larger.findings.empty
    larger.write_report()
    pair = horizontal.study("failures", only=["part=timing", "seed=0", "scenario=no failure,start"], **options)
    assert pair.findings["finding"].tolist() == [1, 1, 3, 4]
    assert pair.findings["descriptive"].all()
    pair.write_report()
    assert "No finished runs can judge findings 2, 5" in (pair.folder / "report.md").read_text()

    result = horizontal.study("failures", only="skew=base skew", **options | {"report": True})
    effect = result.findings.query("setting == 'base skew'").set_index("finding")["effect"]
    runs = result.runs.query("skew == 'base skew'")
    timing, size = (runs.query("part == @part") for part in ("timing", "size"))
    f1, test = (timing.pivot(index="seed", columns="scenario", values=v) for v in ("macro_f1_all", "test_macro_f1"))
    start = timing.query("scenario == 'start'")
    ten = size.query("clients == 10").set_index("scenario")
    lost = f1["no failure"][0] - runs.query("part == 'leaving'")["macro_f1_all"].to_numpy()
    values = np.sum(result.open(runs.query("part == 'shapley'")["run"].item()).history["shapley"][1:].tolist(), axis=0)
    own = [result.open(name).summary["clients"][0]["validation_accuracy"] for name in ten["run"]]
    assert effect.tolist() == pytest.approx(
        [
            (start["macro_f1_present"] - start["macro_f1_all"]).mean(),
            lost[values.argmax()] - np.delete(lost, values.argmax()).max(),
            0.05 - (own[0] - own[1]),
            test["no failure"][0] - test["start"][0] + ten["test_macro_f1"].diff().iloc[1],
            (f1["end"] - f1["start"]).mean(),
        ]
    )
    risk = result.risk.query("setting == 'base skew'")
    assert risk["shapley"].tolist() == pytest.approx(values)
    assert risk["macro_f1_loss"].tolist() == pytest.approx(lost)
    third = [result.open(name).history["macro_f1_all"][3] for name in runs.query("part == 'leaving'")["run"]]
    whole = result.open(timing.query("scenario == 'no failure' and seed == 0")["run"].item()).history["macro_f1_all"][3]
    assert risk["immediate_macro_f1_loss"].tolist() == pytest.approx(whole - np.array(third))
    assert {"rows-1", "evaluation-macro_f1-1", "leavers-1", "sizes-accuracy-1", "timing-1", "remedy-1"} <= {
        path.stem for path in result.folder.glob("report/*.png")
    }


def test_the_risk_study_finds_the_participant_that_alone_holds_classes():
    Path("c.csv").write_text("0,1,2,3,4,5,6,7,8,9\n" + "30,30,30,30,30,30,30,0,0,0\n" * 2 + "9,9,9,9,9,9,9,90,90,90\n")
    result = horizontal.study(
        "risk", quick=True, dataset="digits", counts="c.csv", lr=0.005, **QUIET | {"report": True}
    )
    assert result.risk["only_holder_of"].tolist() == [[], [], ["7", "8", "9"]]
    assert result.risk["macro_f1_loss"][2] > 0.15 > result.risk["macro_f1_loss"][:2].max()
    assert "The leaving of participant 2 costs most" in str(result)
    assert horizontal.load_study(result.folder).summary == RunFolder(result.folder).read_json("summary.json")


@pytest.mark.parametrize(("partition", "seeds"), [({"alpha": 1}, {0}), ({"counts": "c.csv"}, {0, 1, 2})])
def test_the_risk_study_trains_only_the_seeds_that_its_table_can_use(partition, seeds):
    Path("c.csv").write_text("0,1,2,3,4,5,6,7,8,9\n" + "9,9,9,9,9,9,9,9,9,9\n" * 2)
    result = horizontal.study("risk", dataset="digits", clients=2, dry_run=True, **partition, **QUIET)
    assert set(result.runs["seed"]) == seeds
    assert len(result.runs) == 4 * len(seeds)


def test_the_risk_study_names_sites_and_takes_a_remedy_as_part_of_the_federation():
    x = np.random.default_rng(0).normal(size=200)
    pd.DataFrame({"x": x, "y": x > 0, "site": ["south", "north"] * 100}).to_csv("t.csv", index=False)
    table = {"dataset": "t.csv", "label": "y", "client_column": "site", "rounds": 3} | QUIET
    result = horizontal.study("risk", quick=True, remedy="logit-adjustment", **table)
    assert result.risk.dropna()["site"].tolist() == ["north", "south"]
    assert "north" in str(result)
    with pytest.raises(InputError, match="nobody fails"):
        horizontal.study("risk", available="1:1-2", **table)


def test_scenarios_that_differ_in_more_than_the_failure_are_refused():
    with pytest.raises(InputError, match="another --lr"):
        study('analysis = "risk"\n' + BASE + '[parts.whole]\n[parts.left]\nbase = { available = "0:start", lr = 0.1 }')
