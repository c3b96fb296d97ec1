"""Exact models over `serve` and `join`, each in a process of its own, on loopback."""

import multiprocessing
import os
import re
import runpy
import socket
from pathlib import Path

import numpy as np
import pytest

from flkit import horizontal
from flkit.horizontal.deploy import join, serve  # noqa: F401 (imported once, for all forks)
from flkit.horizontal.exact.site import RegressionSite
from flkit.horizontal.regression.likelihoods import LinearLikelihood
from flkit.shared.tls import authority

pytestmark = pytest.mark.servers
MEMBER = str(Path(__file__).parents[2] / "support" / "federation_member.py")


class Members:
    def __init__(self, sites):
        authority.issue(Path("certs"), ["127.0.0.1"], list(sites), [])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.sites = sites
        self.processes = {}

    def serve(self, **options):
        self._start("server", "serve", (), {"sites": self.sites, "listen": self.address, "out": "server"} | options)

    def join(self, *sites):
        for site in sites:
            self._start(site, "join", (f"sites/{site}.csv",), {"name": site, "server": self.address, "out": site})

    def errors(self):
        for process in self.processes.values():
            process.join(120)
            assert process.exitcode == 0
        return {role: text for role in self.processes if (text := Path(f"{role}.error").read_text())}

    def _start(self, role, command, arguments, options):
        job = (role, command, arguments, {"certs": "certs", "report": False} | options, {"POLL_SECONDS": 0.3})
        context = multiprocessing.get_context("fork")
        self.processes[role] = context.Process(target=runpy.run_path, args=(MEMBER, {"job": job}))
        self.processes[role].start()


@pytest.fixture
def members(cohort):
    members = Members(cohort.sites)
    yield members
    for process in members.processes.values():
        process.kill()


def test_the_server_waits_for_a_site_that_died_and_ends_with_the_simulations_fit(cohort, members, monkeypatch):
    simulated = cohort.run("cox")
    answer = RegressionSite.answer
    members.serve(deadline=2, **cohort.options("cox"))
    members.join("a", "c")
    with monkeypatch.context() as patch:
        patch.setattr(
            RegressionSite, "answer", lambda site, task: os._exit(1) if task.round == 2 else answer(site, task)
        )
        members.join("b")
    members.processes["b"].join(120)
    members.processes["server"].join(2.5)
    assert "Waiting for b" in Path("server.log").read_text()
    assert not Path("server/records/0002.json").exists()

    members.join("b")
    assert members.errors() == {}
    for folder in ("server", "b"):
        summary = horizontal.load(folder).summary
        for key in ("coefficients", "test", "weights_sha256"):
            assert summary[key] == simulated.summary[key]


def test_sums_that_are_not_finite_end_the_run_and_name_the_site(cohort, members, monkeypatch):
    cohort.write()
    members.serve(**cohort.options("linear"))
    members.join("a", "b")
    monkeypatch.setattr(LinearLikelihood, "_squared_residuals", lambda *_: np.nan)
    members.join("c")
    assert re.search("Site c failed.*not finite", members.errors()["server"])
    assert not Path("server/summary.json").exists()


def test_after_a_refused_model_the_same_folders_serve_and_each_site_has_its_own_intercept(cohort, members):
    cohort.frame["months"] = 12 * cohort.frame["age"]
    options = cohort.options("logistic") | {"site_intercepts": True}
    cohort.write()
    members.serve(**options)
    members.join(*cohort.sites)
    assert '"months" follows exactly from "age"' in members.errors()["server"]

    options["drop"].append("months")
    members.serve(**options)
    members.join(*cohort.sites)
    assert members.errors() == {}
    at_b = horizontal.load("b")
    expected = cohort.run(**options).predict(cohort.frame, client="b")
    np.testing.assert_array_equal(at_b.predict(cohort.frame)["probability_1"], expected["probability_1"])

    comparison = at_b.summary["comparison"]
    assert comparison["federated"]["mean"] == pytest.approx(at_b.summary["clients"][0]["test_auc"], abs=0.005)
    assert comparison["local"]["mean"] > 0.6
    assert "comparison" not in horizontal.load("server").summary


@pytest.mark.parametrize("positive", [None, "survived"])
def test_the_server_takes_the_same_class_for_the_event_as_a_simulation(cohort, members, positive):
    cohort.frame["ill"] = np.where(cohort.frame["ill"], "died", "survived")
    simulated = cohort.run("logistic", positive=positive)
    members.serve(positive=positive, **cohort.options("logistic"))
    members.join(*cohort.sites)
    assert members.errors() == {}
    for folder in ("server", "b"):
        run = horizontal.load(folder)
        assert run.data["classes"][1] == (positive or "died")
        assert run.summary["weights_sha256"] == simulated.summary["weights_sha256"]
