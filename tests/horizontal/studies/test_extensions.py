"""Strategies and metrics that the studies and reports have never heard of."""

import ast
from pathlib import Path

import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from flkit import horizontal
from flkit.horizontal.strategies.registry import BUILT_IN
from flkit.horizontal.studies.figures import strategy_colours
from flkit.shared.tasks.metrics import METRICS, Metric

BASE = 'base = { dataset = "digits", sample = 300, clients = 2, rounds = 2, precision = "fp32", device = "cpu" }\n'
MINE = """
from flkit import horizontal

class Proximal(horizontal.Strategy):
    mu: float = 0.01

    def loss(self, client, inputs, targets):
        drift = sum((w - client.global_weights[name]).square().sum() for name, w in client.model.named_parameters())
        return super().loss(client, inputs, targets) + self.mu / 2 * drift

class Plain(horizontal.Strategy):
    pass
"""


def study(text):
    Path("work").mkdir()
    Path("work/mine.py").write_text(MINE)
    Path("work/s.toml").write_text(BASE + text)
    return horizontal.study("work/s.toml", report=False, progress=False)


def test_no_code_of_studies_or_reports_names_a_strategy():
    package = Path(horizontal.__file__).parent
    for file in [*package.glob("studies/**/*.py"), *package.glob("reporting/*.py")]:
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        assert not {node.value for node in nodes if isinstance(node, ast.Constant)} & BUILT_IN.keys(), file


def test_a_user_s_strategies_are_tuned_compared_and_coloured_like_any_other():
    result = study(
        'axes.strategy = ["fedprox", "mine.py:Proximal", "mine.py:Plain", { label = "alone", strategy = "local" }]\n'
        '[[tune]]\nwhere.strategy = "mine.py:Proximal"\ngrid.param.mu = [0.01]'
    )
    runs = result.runs.set_index("strategy")
    assert runs["tuned"]["mine.py:Proximal"] == "mu=0.01"
    assert runs["test_loss"]["mine.py:Proximal"] == pytest.approx(runs["test_loss"]["fedprox"], rel=1e-5)
    result.write_report()
    assert "mine.py:Proximal − alone" in (result.folder / "report.md").read_text(encoding="utf-8")
    colours = strategy_colours(result)
    assert len(set(map(to_hex, colours.values()))) == len(colours) == len(BUILT_IN) + 2
    assert (colours["fedavg"], colours["krum"]) == ("#0072B2", "#225555")


def test_a_new_metric_is_shown_where_a_run_has_it(run, monkeypatch):
    older = run()
    monkeypatch.setitem(METRICS, "errors", Metric("error rate", lambda sums: 1 - sums.correct.sum() / sums.rows))
    newer = run()
    assert newer.overview().cells[0][-1] == "error rate"
    assert newer.overview().cells[2][-1] == f"{1 - newer.summary['test']['accuracy']:.4f}"
    assert newer.plot("errors", Figure().subplots()).get_ylabel() == "error rate"
    assert "error rate" not in str(older)
    with pytest.raises(horizontal.InputError, match='no metric "errors"'):
        older.plot("errors", Figure().subplots())


def test_a_personalized_score_never_stands_in_for_the_common_test_set():
    result = study('axes.strategy = ["fedper"]')
    summary = result.open(result.runs["run"][0]).summary
    assert result.runs["test_accuracy"][0] == summary.pop("global_test")["accuracy"]
    measures = result.measures(summary)
    assert measures["personalized_accuracy"] == summary["test"]["accuracy"]
    assert "test_accuracy" not in measures
