"""The report of a run on tables: its answer, its table of patients and its figures."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure

from flkit.horizontal.reporting.clinical import clinical_sections
from flkit.horizontal.reporting.populations import population_table

ON_SITES = {"dataset": "all.csv", "label": "ill", "client_column": "site", "clients": None}


def test_the_answer_comes_first_and_users_names_stay_text(patients, run):
    patients.replace({"site": {"west": "<b>$w_1$"}}).to_csv("all.csv", index=False)
    result = run(**ON_SITES, report=True)
    page = (result.folder / "report.html").read_text()
    assert page.index(f"Its AUC is {result.summary['test']['auc']:.2f} (95% interval") < page.index("<table>")
    assert re.findall("<h2.*?>(.*?)</h2>", page)[:3] == ["The patients", "How well the model predicts", "Each site"]
    assert page.count("<figcaption>") == 3
    assert "<b>" not in page


def test_the_table_of_patients_has_each_site_s_own_figures(patients, run):
    patients = patients.assign(dose=patients.dose.mask(patients.index < 40), smoker=patients.index % 4 == 0)
    patients.to_csv("all.csv", index=False)
    table = population_table(run(**ON_SITES, rounds=1).data["populations"]).set_index("")
    for name, rows in [*patients.groupby("site"), ("all sites", patients)]:
        assert table[name]["rows"] == str(len(rows))
        assert table[name]["age"] == f"{rows.age.mean():.0f} ({rows.age.std():.0f})"
        counted = {
            "ill: yes": rows.ill == "yes",
            "ward: süd": rows.ward == "Süd",
            "smoker: 1 or yes": rows.smoker,
            "dose: missing": rows.dose.isna(),
        }
        for line, marked in counted.items():
            assert table[name][line].startswith(f"{marked.sum()} (")


@pytest.mark.parametrize(
    ("options", "words", "charts"),
    [
        ({"label": "dose"}, "Its R² is", ["calibration", "sites"]),
        ({"time": "dose"}, "Its C-index is", ["kaplan-meier", "sites"]),
        ({"label": "ward"}, "Its mean AUC over the classes", ["roc", "calibration", "sites"]),
        ({"label": "ill,old"}, "Its mean AUC over the labels", ["roc", "calibration", "sites"]),
    ],
)
def test_each_task_has_its_own_answer_and_figures(patients, run, options, words, charts):
    patients.assign(old=np.where(patients.age > 50, "yes", "no")).to_csv("all.csv", index=False)
    result = run(**ON_SITES | options, rounds=1)
    assert words in result.overview().answer[0]
    drawn = [chart for section in clinical_sections(result.summary, result.data) for chart in section.charts]
    assert [chart.name for chart in drawn] == charts
    assert all(chart.caption for chart in drawn)
    assert drawn[0].png().startswith(b"\x89PNG")


def test_sites_of_one_size_whose_long_names_start_alike_are_each_drawn(patients, run):
    names = [f"University Hospital of the {region}" for region in ("North", "South")]
    patients[:200].assign(site=names * 100).to_csv("all.csv", index=False)
    result = run(**ON_SITES, rounds=1)
    (section,) = (own for own in clinical_sections(result.summary, result.data) if own.title == "Each site")
    ax = section.charts[0].draw(Figure().subplots())
    assert [label.get_text().partition(" (")[0] for label in ax.get_yticklabels()] == names


def test_the_title_is_plain_and_a_site_with_few_cases_gets_no_dot(patients, run):
    patients.to_csv("all.csv", index=False)
    result = run(**ON_SITES, rounds=1)
    clients = result.summary["clients"]
    assert re.match(rf'Predicting whether "ill" is "\w+" at {len(clients)} sites', result.overview().title)
    for client in clients:
        client |= {"test_rows": 40, "test_positives": 20, "test_auc": 0.8}
    clients[0] |= {"test_positives": 38, "test_auc": 0.34}
    (section,) = [own for own in clinical_sections(result.summary, result.data) if own.title == "Each site"]
    ax = Figure().subplots()
    section.charts[0].draw(ax)
    assert [text.get_text() for text in ax.texts] == ["too few to score", *["0.80"] * (len(clients) - 1)]
