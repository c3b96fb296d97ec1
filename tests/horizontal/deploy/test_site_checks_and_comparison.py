"""What real sites do before and after training: check their tables, and compare the model with one of their own."""

import multiprocessing
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from flkit import horizontal
from flkit.datasets import DataSpec
from flkit.datasets.sites.site_data import SiteData
from flkit.horizontal.deploy import join, serve  # noqa: F401 (imported once, for all forks)
from flkit.horizontal.deploy.site_comparison import ModelOnTestRows, compare
from flkit.shared.tasks.classification import Classification
from flkit.shared.tls import authority

SITES = ["NA", "east", "west"]


def take_part(role, function, *arguments, **options):
    torch.set_num_threads(1)  # OpenMP does not survive a fork.
    error = ""
    try:
        function(*arguments, **{"certs": "certs", "out": role, "progress": False, "report": False} | options)
    except horizontal.FlkitError as raised:
        error = f"{raised.exit_code}: {raised}"
    Path(f"{role}.error").write_text(error)


def federate(patients, at_server=None, *, abandon=False, **options_at_east):
    """Run a server and three sites, and return each one's error. `abandon` does not wait for the server to end."""
    if not Path("certs").exists():
        authority.issue(Path("certs"), ["127.0.0.1"], SITES, [])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    serving = {"sites": SITES, "listen": address, "label": "ill", "model": "mlp", "rounds": 2, "precision": "fp32"}
    commands = [(("server", horizontal.serve), serving | (at_server or {}))]
    for site in SITES:
        patients[patients.site == site].drop(columns="site").to_csv(f"{site}.csv", index=False)
        joining = {"name": site, "server": address, "device": "cpu"} | (options_at_east if site == "east" else {})
        if at_server:  # Each run then needs a folder of its own, and one comparison is enough.
            joining = {"out": None, "compare_alone": False} | joining
        commands.append(((site, horizontal.join, f"{site}.csv"), joining))
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=take_part, args=arguments, kwargs=options) for arguments, options in commands]
    try:
        for process in processes:
            process.start()
        for process in processes[abandon:]:
            process.join(120)
    finally:
        for process in processes:
            process.kill()
    return {role: Path(f"{role}.error").read_text() for role in ("server", *SITES)}


@pytest.fixture
def in_days(patients):
    return patients.assign(age=patients.age.mask(patients.site == "east", patients.age * 365))


@pytest.mark.servers
def test_the_server_names_the_site_and_only_that_site_sees_the_figures(in_days):
    errors = federate(in_days)
    problem = '2: At site east, column "age" seems to be in other units than elsewhere'
    assert errors["server"].startswith(f"{problem}. ")
    assert errors["east"].startswith(f"{problem}: a typical value is")
    assert "east" not in errors["west"]


@pytest.mark.servers
def test_a_site_that_has_looked_goes_on_and_keeps_its_comparison(in_days):
    assert not any(federate(in_days, ignore_checks=True, report=True).values())
    server, east, west = map(horizontal.load, ("server", "east", "west"))
    assert server.summary["warnings"] == east.summary["warnings"] != west.summary["warnings"] == []
    assert "comparison" not in server.summary
    assert [population["name"] for population in server.data["populations"]] == ["all sites, training rows"]
    assert [population["name"] for population in west.data["populations"]] == ["west", "all sites, training rows"]

    site = SiteData.load(DataSpec.build({"dataset": "west.csv", "label": "ill"}))
    test_rows = in_days[in_days.site == "west"].iloc[site.data.rows["test"]]
    alone = horizontal.load("west/alone")
    assert alone.summary["clients"][0]["train_rows"] == len(site.data.rows["train"])
    for name, model in (("federated", west), ("local", alone)):
        auc = roc_auc_score(test_rows.ill == "yes", model.predict(test_rows, ignore_checks=True)["probability_yes"])
        assert west.summary["comparison"][name]["mean"] == pytest.approx(auc)
    assert "one trained on its rows alone" in Path("east/report.md").read_text().split("\n\n")[1]


@pytest.mark.servers
def test_corrected_headers_make_a_new_run_and_cannot_continue_an_old_one(patients):
    rng = np.random.default_rng(0)
    swapped = patients[["site", "ill"]].assign(a=rng.normal(size=len(patients)), b=rng.normal(size=len(patients)))
    corrected = swapped.rename(columns={"a": "b", "b": "a"})
    serving = {"out": None, "rounds": 1}
    assert not any(federate(swapped, serving).values())
    (first,) = Path("runs").glob("served-*")
    assert not any(federate(corrected, serving).values())
    (second,) = set(Path("runs").glob("served-*")) - {first}
    assert horizontal.load(first).summary["weights_sha256"] != horizontal.load(second).summary["weights_sha256"]

    extended = federate(swapped, {"out": second, "rounds": 2}, abandon=True)
    assert "east.csv has changed since this run began" in extended["east"]


@pytest.mark.servers
def test_an_option_that_overrides_a_tables_default_makes_a_new_run_and_holds_for_training_alone(patients):
    serving = {"out": None, "model": None, "rounds": 1}
    assert not any(federate(patients, serving).values())
    (first,) = Path("runs").glob("served-*")
    (first / "summary.json").unlink()  # Not even an unfinished run is taken for the other.
    given = {"lr": 0.001, "weight_decay": 0}
    assert not any(federate(patients, serving | given, out="east", compare_alone=True).values())
    (second,) = set(Path("runs").glob("served-*")) - {first}
    for folder in (second, "east/alone"):
        assert horizontal.load(folder).summary["spec"].items() >= given.items()


@pytest.mark.parametrize(
    ("events", "shared_noise", "own_noise", "verdict"),
    [
        (100, 0.5, 3, "better"),
        (100, 3, 0.5, "worse"),
        (100, 1, 1, "no clear difference"),
        (7, 0.1, 9, "too few events"),
        (293, 0.1, 9, "too few events"),
        (0, 1, 1, "too few events"),
    ],
)
def test_the_verdict_follows_the_interval_unless_events_are_too_few(events, shared_noise, own_noise, verdict):
    rng = np.random.default_rng(0)
    labels = (np.arange(300) < events).astype(np.int64)
    scores = (rng.normal(labels, noise) for noise in (shared_noise, own_noise))
    shared, alone = (ModelOnTestRows(np.column_stack([-score, score]), {}) for score in scores)
    assert compare(Classification(("no", "yes")), labels, shared, alone)["verdict"] == verdict
