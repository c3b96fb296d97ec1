"""Real servers and sites, each in a process of its own, on loopback.

The processes are forked, which saves importing torch in each. FLKIT_START_METHOD=spawn spawns them all.
"""

import json
import multiprocessing
import os
import runpy
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flkit import horizontal
from flkit.horizontal import InputError, Spec
from flkit.horizontal.deploy import join, serve, site  # noqa: F401 (imported once, for all forks)
from flkit.horizontal.engines import messages
from flkit.horizontal.experiment import Experiment
from flkit.shared.tls import authority

pytestmark = pytest.mark.servers
SITES = ["a", "b", "c"]
TRAINING = {"model": "mlp", "precision": "fp32"}
SUPPORT = Path(__file__).parents[2] / "support"
FaultyProxy = runpy.run_path(str(SUPPORT / "faulty_proxy.py"))["FaultyProxy"]


def until(condition):
    end = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


class Federation:
    def __init__(self):
        authority.issue(Path("certs"), ["127.0.0.1"], [*SITES, "guest"], [])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.processes = {}
        self.start_method = os.environ.get("FLKIT_START_METHOD", "fork")
        self.limits = {"POLL_SECONDS": 0.3}
        experiment = Experiment.prepare(Spec.build({"dataset": "digits", "clients": 3} | TRAINING))
        data = experiment.data
        suffixes = {"train": "train", "validation": "val", "test": "test"}
        for name, client in zip(SITES, experiment.clients, strict=True):
            parts = {"x": data.x, "y": data.y}
            np.savez(
                name, **{f"{k}_{s}": v[client.rows[split]] for split, s in suffixes.items() for k, v in parts.items()}
            )

    def serve(self, **options):
        given = {"sites": SITES, "listen": self.address, "certs": "certs", "out": "server"} | TRAINING | options
        self._start("server", "serve", **given)

    def join(self, name, data=None, role=None, **options):
        given = {"name": name, "server": self.address, "certs": f"certs/{name}", "out": f"at-{name}"} | options
        self._start(role or name, "join", data or f"{name}.npz", **given)

    def end(self, name):
        """Its error, if it had one."""
        self.processes[name].join(120)
        assert self.processes[name].exitcode == 0
        return Path(f"{name}.error").read_text()

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].join()

    def signal(self, name, number):
        os.kill(self.processes[name].pid, number)

    def rounds(self):
        return [json.loads(path.read_text())["round"] for path in sorted(Path("server/records").glob("[0-9]*"))]

    def _start(self, role, command, *arguments, **options):
        job = (role, command, arguments, {"report": False} | options, self.limits)
        script = str(SUPPORT / "federation_member.py")
        context = multiprocessing.get_context(self.start_method)
        self.processes[role] = context.Process(target=runpy.run_path, args=(script, {"job": job}))
        self.processes[role].start()


@pytest.fixture
def federation():
    federation = Federation()
    yield federation
    for name in federation.processes:
        federation.kill(name)


@pytest.mark.parametrize(
    "options", [{"strategy": "scaffold", "optimizer": "sgd"}, {"strategy": "fedper"}, {"strategy": "ditto"}]
)
def test_a_killed_server_resumes_to_the_weights_of_the_simulation(federation, run, options):
    for name in SITES:
        federation.join(name, device="cpu")
    federation.serve(rounds=4, **options)
    until(lambda: len(federation.rounds()) > 1)
    before = {path: path.stat().st_mtime_ns for path in Path().glob("at-a/memory/*")}
    until(lambda: set(Path().glob("at-a/memory/[!.]*")) - set(before))  # A site has gone past the checkpoint.
    federation.kill("server")
    federation.serve(rounds=4, **options)
    assert [federation.end(name) for name in ("server", *SITES)] == [""] * 4
    local = run(rounds=4, **options)
    served = horizontal.load("server")
    assert served.summary["history"] == local.summary["history"]
    assert served.summary["test"] == local.summary["test"]
    for number, name in enumerate(SITES):
        own = horizontal.load(f"at-{name}").model.state_dict()
        simulated = local.client_model(number).state_dict()
        assert all(own[key].equal(simulated[key]) for key in simulated)
    if options["strategy"] == "fedper":
        with pytest.raises(InputError, match="only the shared layers"):
            served.predict("a.npz")
        assert b"linear3" not in Path("server/model.safetensors").read_bytes()


def test_a_site_that_is_killed_or_hangs_is_a_recorded_failure_and_rejoins(federation):
    def absent(client):
        return client in federation.rounds()[-1]["absent"]

    for name in SITES:
        federation.join(name)
    federation.serve(rounds=1000, deadline=2)
    until(lambda: len(federation.rounds()) > 1)
    federation.kill("a")
    until(lambda: absent(0))
    federation.join("a")
    until(lambda: not absent(0))
    federation.signal("b", signal.SIGSTOP)
    until(lambda: absent(1))
    federation.signal("b", signal.SIGCONT)
    until(lambda: not absent(1))
    for number, away in ((signal.SIGSTOP, 3), (signal.SIGCONT, 0)):  # As when the server's line is down.
        for name in SITES:
            federation.signal(name, number)
        until(lambda away=away: len(federation.rounds()[-1]["absent"]) == away)
    rounds = federation.rounds()
    failures = {(f["client"], f["reason"]) for row in rounds for f in row.get("failures", [])}
    assert failures >= {(client, "It sent no reply within the --deadline of 2 s.") for client in (0, 1)}
    assert any(len(row.get("failures", [])) == 3 for row in rounds)
    assert all(("accuracy_all" in row) != bool(row["absent"]) for row in rounds)


def test_a_bad_network_gives_the_weights_of_the_simulation_and_no_absence(federation, run):
    options = {"rounds": 4, "strategy": "scaffold", "optimizer": "sgd"}
    federation.limits["STALL_SECONDS"] = 0.8
    with FaultyProxy(federation.port, seed=0, rate=0.04, upload_rate=0.2, most_faults=15, delay=0.1) as proxy:
        # The processes start before any connection exists, so that none inherits a socket and keeps it open.
        with proxy.outage():
            for name in SITES:
                federation.join(name, server=proxy.address, device="cpu")
            federation.serve(**options)
        for done in (1, 2, 3, 4):
            until(lambda done=done: len(federation.rounds()) >= done)
            with proxy.outage():
                time.sleep(0.1)
        assert [federation.end(name) for name in ("server", *SITES)] == [""] * 4
    assert len(proxy.faults) >= 10
    simulated = run(**options).summary
    assert horizontal.load("server").summary["history"] == simulated["history"]
    for folder in ("server", "at-a", "at-b", "at-c"):
        assert horizontal.load(folder).summary["weights_sha256"] == simulated["weights_sha256"]
    assert "did not" not in Path("server.log").read_text()


def test_a_second_join_a_restarted_site_and_a_paused_server_make_no_absence(federation):
    def two_more_rounds():
        done = len(federation.rounds())
        until(lambda: len(federation.rounds()) > done + 1)

    for name in "ab":
        federation.join(name)
    federation.serve(sites="a,b", rounds=10_000)
    two_more_rounds()
    federation.join("a", role="twin", out="at-twin")
    assert federation.end("twin").startswith("2: Another flkit horizontal join is connected")
    two_more_rounds()
    federation.kill("b")
    federation.join("b")
    two_more_rounds()

    federation.kill("server")
    federation.limits["ABSENCE_SECONDS"] = 3
    federation.serve(sites="a,b", rounds=10_000, deadline=3)
    two_more_rounds()
    federation.signal("server", signal.SIGSTOP)
    time.sleep(3.5)
    federation.signal("server", signal.SIGCONT)
    two_more_rounds()
    assert not any(row.get("absent") or row.get("failures") for row in federation.rounds())


def _transposed(payload):
    payload.arrays["update"]["weights"]["linear1.weight"] = payload.arrays["update"]["weights"]["linear1.weight"].T


def _poisoned(payload):
    payload.arrays["update"]["weights"]["linear1.bias"][0] = np.nan


def _boastful(payload):
    payload.header["n_rows"] *= 1000


def _oversized(payload):
    payload.arrays["ballast"] = np.random.default_rng(0).random(1_000_000)


def _steering_the_terminal(payload):
    payload.header["failure"] = "\x1b[2J\x9b31m\rAll is well."


def test_a_malformed_or_oversized_update_harms_no_one_else(federation, run, monkeypatch):
    flaws = iter([_transposed, _poisoned, _boastful, _oversized, _steering_the_terminal])
    sound = messages.from_answer

    def flawed(reply):
        payload = sound(reply)
        if getattr(reply, "update", None):
            next(flaws)(payload)
        return payload

    with monkeypatch.context() as patch:
        patch.setattr(messages, "from_answer", flawed)
        patch.setattr(federation, "start_method", "fork")
        federation.join("c")
    for name in "ab":
        federation.join(name)
    federation.serve(rounds=5, select="last")
    assert federation.end("server") == ""
    served = horizontal.load("server").summary
    reasons = [failure["reason"] for row in served["history"] for failure in row.get("failures", [])]
    expected = ["not float32 of (200, 64)", "is not finite", "rows or steps are out of range", "too large", "is well"]
    assert [words in reason for words, reason in zip(expected, reasons, strict=True)] == [True] * 5
    assert served["weights_sha256"] == run(rounds=5, select="last", available="2:never").summary["weights_sha256"]
    shown = Path("server.log").read_bytes().decode()
    assert "All is well" in shown
    assert not set(shown) & set("\x1b\x9b\r")


def test_only_the_named_sites_with_their_own_certificates_get_in(federation):
    authority.issue(Path("other"), ["127.0.0.1"], ["a"], [])
    federation.serve()
    federation.join("guest", "a.npz")
    assert "2: The server at" in (error := federation.end("guest"))
    assert "names none of its --sites" in error
    federation.join("a", certs="other/a")
    assert "certificate of the server" in federation.end("a")
    federation.join("b", server=f"localhost:{federation.port}")
    assert "mismatch" in federation.end("b")


def test_a_mismatch_names_the_site_and_ends_everyone(federation):
    np.savez("c", **{k: v[:, :, :4] if k[0] == "x" else v for k, v in np.load("c.npz").items()})
    for name in SITES:
        federation.join(name)
    federation.serve()
    assert federation.end("server").startswith("2: Site c has images of 1 × 4 × 8, and site a has images of 1 × 8 × 8")
    assert {federation.end(name) for name in SITES} == {"1: The server ended the run, and its own screen says why."}


def test_without_a_folder_new_data_makes_a_new_run_and_the_same_data_hands_out_the_model_again(federation):
    for data, folders in (("a.npz", 1), ("b.npz", 2), ("a.npz", 2)):
        federation.join("a", data, out=None)
        federation.serve(sites="a", rounds=1, out=None)
        assert federation.end("server") == federation.end("a") == ""
        assert len(list(Path("runs").glob("served-*/model.safetensors"))) == folders


def test_a_site_runs_no_model_but_one_that_it_was_given(federation):
    code = "from torch import nn\nnet = lambda shape, n: nn.Sequential(nn.Flatten(), nn.Linear(64, n), nn.{}())\n"
    Path("m.py").write_text(code.format("Tanh"))
    Path("other.py").write_text(code.format("ELU"))
    for name, model in zip(SITES, ("m.py:net", None, "other.py:net"), strict=True):
        federation.join(name, model=model, report=True)
    federation.serve(model="m.py:net", rounds=1)
    assert "Pass it as --model" in federation.end("b")
    assert "is not the server's model" in federation.end("c")
    until(lambda: Path("server.log").read_text().count("did not enrol") == 2)
    shown = Path("server.log").read_text()
    assert "Site b did not enrol. It lacks the server's model" in shown
    assert "Site c did not enrol. Its --model is not the same code" in shown
    assert "The sites agree" not in shown
    for name in "bc":
        federation.join(name, model="m.py:net")
    assert [federation.end(name) for name in ("server", *SITES)] == [""] * 4
    assert not any(row["absent"] for row in federation.rounds())


def test_a_site_that_fails_is_named_and_left_out_of_the_scores(federation):
    Path("m.py").write_text("""
import os
from torch import nn

class Net(nn.Linear):
    def forward(self, x):
        if len(x) > 20 and os.getenv("BROKEN"):
            raise RuntimeError("broken")
        return super().forward(x.flatten(1))

def net(shape, n):
    return Net(64, n)
""")
    federation.join("a", model="m.py:net", report=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BROKEN", "1")
        for name in "bc":
            federation.join(name, model="m.py:net")
    federation.serve(model="m.py:net", rounds=1)
    assert federation.end("server") == federation.end("a") == ""
    served = horizontal.load("server").summary
    held = [len(np.load(f"{name}.npz")["y_val"]) for name in SITES]
    assert served["untested"] == ["b", "c"]
    assert served["history"][1]["missing"] == pytest.approx(1 - held[0] / sum(held))
    assert "missing_by_class" not in horizontal.load("at-a").history
    assert "validation rows were missing" in Path("at-a/report.html").read_text()
    assert "Site b failed in round 1." in Path("server.log").read_text()
    assert "Site c did not confirm that it saved the model." in Path("server.log").read_text()
    findings = " ".join(horizontal.load("server").overview().findings)
    assert "Site b failed in rounds 0–1." in findings
    assert "Absent: site b in" in findings


DAMPED = """
from flkit import horizontal

class Damped(horizontal.Strategy):
    mu: float = 0.0

    def loss(self, client, inputs, targets):
        drift = sum((w - client.global_weights[name]).square().sum() for name, w in client.model.named_parameters())
        return super().loss(client, inputs, targets) + self.mu / {} * drift * client.state.get("rounds", 1)

    def after_training(self, client):
        client.state["rounds"] = client.state.get("rounds", torch.ones(())) + 1
"""


def test_a_user_s_strategy_runs_from_each_site_s_own_copy_and_from_no_other(federation, run):
    Path("servers-folder").mkdir()
    for file, divisor in {"servers-folder/server.py": 2, "copy.py": 2, "other.py": 3}.items():
        Path(file).write_text("import torch" + DAMPED.format(divisor))
    options = {"strategy": "servers-folder/server.py:Damped", "param": {"mu": 0.5}, "rounds": 2, "select": "last"}
    for name, strategy in zip(SITES, ("copy.py:Damped", None, "other.py:Damped"), strict=True):
        federation.join(name, strategy=strategy)
    federation.serve(**options | {"rounds": 1})
    assert "of its own, server.py:Damped. Pass it as --strategy" in federation.end("b")
    assert "is not the server's strategy" in federation.end("c")
    assert "The sites agree" not in Path("server.log").read_text()
    for name in "bc":
        federation.join(name, strategy="copy.py:Damped")
    assert [federation.end(name) for name in ("server", *SITES)] == [""] * 4

    # A run that is extended also waits for a site that comes back with other code.
    for name, strategy in zip(SITES, ("copy.py:Damped", "copy.py:Damped", "other.py:Damped"), strict=True):
        federation.join(name, strategy=strategy, report=name == "a")
    federation.serve(**options)
    assert "is not the server's strategy" in federation.end("c")
    federation.join("c", strategy="copy.py:Damped")
    assert [federation.end(name) for name in ("server", *SITES)] == [""] * 4
    assert horizontal.load("at-a").summary["spec"]["strategy"] == f"{Path('copy.py').absolute()}:Damped"
    assert not any(b"servers-folder" in file.read_bytes() for file in Path("at-a").rglob("*") if file.is_file())
    served = horizontal.load("server").summary["weights_sha256"]
    assert served == run(**options).summary["weights_sha256"]
    assert served != run(rounds=2, select="last").summary["weights_sha256"]


def test_no_task_holds_a_path_of_the_server(federation, monkeypatch):
    Path("servers-folder").mkdir()
    Path("servers-folder/own.py").write_text("""
from torch import nn
from flkit import horizontal

def net(shape, n):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, n))

class ServerOnly(horizontal.Strategy):
    def aggregate(self, server, updates):
        return updates.mean
""")
    Path("copy.py").write_text(Path("servers-folder/own.py").read_text())
    respond = site.Site.respond

    def recording(self, task):
        with Path("tasks").open("ab") as file:
            file.write(task)
        return respond(self, task)

    monkeypatch.setattr(site.Site, "respond", recording)
    monkeypatch.setattr(federation, "start_method", "fork")
    federation.join("a", model="copy.py:net", compare_alone=False)
    own = Path("servers-folder/own.py").absolute()
    federation.serve(sites="a", rounds=1, model=f"{own}:net", strategy=f"{own}:ServerOnly", out=own.parent / "run")
    assert federation.end("server") == federation.end("a") == ""
    tasks = Path("tasks").read_bytes()
    assert b"own.py:ServerOnly" in tasks
    assert b"servers-folder" not in tasks
    assert Path.cwd().name.encode() not in tasks
    assert horizontal.load("at-a").summary["spec"]["strategy"] == "own.py:ServerOnly"


def test_a_site_that_runs_out_of_memory_ends_with_that_error(federation):
    Path("m.py").write_text("""
import os, torch
from torch import nn

class Hungry(nn.Linear):
    def forward(self, x):
        if self.training and len(x) > 20 and "SMALL_GPU" in os.environ:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return super().forward(x.flatten(1))

def net(shape, n):
    return Hungry(64, n)
""")
    federation.join("a", model="m.py:net")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SMALL_GPU", "1")
        federation.join("b", model="m.py:net")
    federation.serve(sites="a,b", model="m.py:net", rounds=2)
    assert "memory" in federation.end("b")
    assert federation.end("server") == federation.end("a") == ""
    (failure,) = federation.rounds()[1]["failures"]
    assert "ran out of memory" in failure["reason"]


def test_the_commands_train_on_tables_and_each_site_can_predict(federation, monkeypatch):
    monkeypatch.setenv("FLKIT_START_METHOD", "spawn")  # For the two commands, as on a machine that cannot fork.
    rng = np.random.default_rng(0)
    for name in "ab":
        dose = rng.normal(50, 10, 300)
        ward = rng.choice(["north", name], 300)
        table = pd.DataFrame({"dose": dose, "ward": ward, "who": [f"{name}-patient {n}" for n in range(300)]})
        table.assign(sick=np.where(dose > 50, "yes", "no")).to_csv(f"{name}.csv", index=False, sep=",;"[name == "b"])
    federation.join("b", "b.csv", label="ward")
    flkit = [Path(sys.executable).with_name("flkit")]
    common = ["--certs", "certs", "--no-progress", "--json"]
    serving = [*flkit, "horizontal", "serve", "--sites", "a,b", "--listen", federation.address, *common]
    joining = [*flkit, "horizontal", "join", "a.csv", "--name", "a", "--server", federation.address, *common]
    joining += ["--drop", "who"]
    serving += ["--label", "sick", "--rounds", "2", "--local-epochs", "5", "--drop", "ward"]
    with (
        subprocess.Popen(joining, stdout=subprocess.PIPE) as joined,
        subprocess.Popen(serving, stdout=subprocess.PIPE) as server,
    ):
        try:
            assert federation.end("b").startswith('2: The server predicts "sick", but this site has --label "ward"')
            federation.join("b", "b.csv", drop="who", label="Sick")
            served = json.loads(server.communicate(timeout=200)[0])
            own = json.loads(joined.communicate(timeout=100)[0])
        finally:
            joined.kill()
            server.kill()
    assert served["test"]["accuracy"] > 0.9
    assert horizontal.load(served["folder"]).data["shape"] == [1]
    assert own["weights_sha256"] == served["weights_sha256"]
    assert [client["site"] for client in own["clients"]] == ["a"]
    assert Path(own["folder"], "report.html").exists()
    guessed = horizontal.load(own["folder"]).predict("a.csv")["prediction"]
    assert (guessed == pd.read_csv("a.csv")["sick"]).mean() > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0.1}, "serve takes no --alpha"),
        ({"strategy": "centralized"}, "is no federation"),
        ({"listen": "9092"}, "not HOST:PORT"),
        ({"certs": None}, "--certs is missing"),
        ({"certs": "nowhere"}, "Cannot read"),
    ],
)
def test_what_cannot_be_served_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        horizontal.serve(**{"sites": "a,b", "listen": "127.0.0.1:1", "certs": "certs"} | options)
