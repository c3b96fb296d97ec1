"""Real servers and sites, each in a process of its own, on loopback."""

import json
import multiprocessing
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPSConnection
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

from flkit import horizontal
from flkit.horizontal import FlkitError, InputError, Spec
from flkit.horizontal.deploy import join, serve, site  # noqa: F401 (imported once, for all forks)
from flkit.horizontal.engines import messages as wire
from flkit.horizontal.experiment import Experiment
from flkit.shared.tls import authority

pytestmark = pytest.mark.servers
SITES = ["a", "b", "c"]
TRAINING = {"model": "mlp", "precision": "fp32"}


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
        self._start("server", horizontal.serve, **given)

    def join(self, name, data=None, **options):
        given = {"name": name, "server": self.address, "certs": f"certs/{name}", "out": f"at-{name}"} | options
        self._start(name, horizontal.join, data or f"{name}.npz", **given)

    def end(self, name):
        """Its error, if it had one."""
        self.processes[name].join(120)
        assert self.processes[name].exitcode == 0
        return Path(f"{name}.error").read_text()

    def family(self, name):
        process = psutil.Process(self.processes[name].pid)
        return [process, *process.children(recursive=True)]

    def kill(self, name):
        family = self.family(name)
        family[0].kill()
        self.processes[name].join()
        until(lambda: not any(map(alive, family)))

    def rounds(self):
        return [json.loads(path.read_text())["round"] for path in sorted(Path("server/records").glob("[0-9]*"))]

    def _start(self, role, function, *arguments, **options):
        def work():
            torch.set_num_threads(1)  # OpenMP does not survive a fork.
            try:
                function(*arguments, **{"report": False, "progress": False} | options)
                Path(f"{role}.error").write_text("")
            except FlkitError as error:
                Path(f"{role}.error").write_text(f"{error.exit_code}: {error}")

        self.processes[role] = multiprocessing.get_context("fork").Process(target=work)
        self.processes[role].start()


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.fixture
def federation():
    yield (federation := Federation())
    for name, process in federation.processes.items():
        for member in federation.family(name) if process.is_alive() else []:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@pytest.mark.parametrize("options", [{"strategy": "scaffold", "optimizer": "sgd"}, {"strategy": "fedper"}])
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
    federation.serve(rounds=1000, deadline=4)
    until(lambda: len(federation.rounds()) > 1)
    federation.kill("a")
    until(lambda: absent(0))
    federation.join("a")
    until(lambda: not absent(0))
    node = federation.family("b")[1]
    node.send_signal(signal.SIGSTOP)
    until(lambda: absent(1))
    node.send_signal(signal.SIGCONT)
    until(lambda: not absent(1))
    nodes = [federation.family(name)[1] for name in SITES]
    for signal_, away in ((signal.SIGSTOP, 3), (signal.SIGCONT, 0)):  # As when the server's line is down.
        for node in nodes:
            node.send_signal(signal_)
        until(lambda away=away: len(federation.rounds()[-1]["absent"]) == away)
    rounds = federation.rounds()
    failures = {(f["client"], f["reason"]) for row in rounds for f in row.get("failures", [])}
    assert failures >= {(client, "It sent no reply within the --deadline of 4 s.") for client in (0, 1)}
    assert any(len(row.get("failures", [])) == 3 for row in rounds)
    assert all(("accuracy_all" in row) != bool(row["absent"]) for row in rounds)


def _transposed(parcel):
    parcel.arrays["update"]["weights"]["linear1.weight"] = parcel.arrays["update"]["weights"]["linear1.weight"].T


def _poisoned(parcel):
    parcel.arrays["update"]["weights"]["linear1.bias"][0] = np.nan


def _boastful(parcel):
    parcel.head["n_rows"] *= 1000


def _oversized(parcel):
    parcel.arrays["ballast"] = np.random.default_rng(0).random(1_000_000)


def test_a_malformed_or_oversized_update_harms_no_one_else(federation, run, monkeypatch):
    flaws = iter([_transposed, _poisoned, _boastful, _oversized])
    sound = wire.from_answer

    def flawed(reply):
        parcel = sound(reply)
        if getattr(reply, "update", None):
            next(flaws)(parcel)
        return parcel

    with monkeypatch.context() as patch:
        patch.setattr(wire, "from_answer", flawed)
        federation.join("c")
    for name in "ab":
        federation.join(name)
    federation.serve(rounds=4, select="last")
    assert federation.end("server") == ""
    served = horizontal.load("server").summary
    reasons = [failure["reason"] for row in served["history"] for failure in row.get("failures", [])]
    expected = ["not float32 of (200, 64)", "is not finite", "rows or steps are out of range", "too large"]
    assert [words in reason for words, reason in zip(expected, reasons, strict=True)] == [True] * 4
    assert served["weights_sha256"] == run(rounds=4, select="last", available="2:never").summary["weights_sha256"]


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

    def status(path, body=b"", **headers):
        trust = ssl.create_default_context(cafile="certs/a/ca.pem")
        connection = HTTPSConnection("127.0.0.1", federation.port, context=trust)
        connection.request("POST", path, body, {"content-type": "application/protobuf"} | headers)
        with connection.getresponse() as response:
            return response.status

    assert status("/flkit/admit", Path("other/a/cert.pem").read_bytes()) == status("/flkit/admit") == 403
    assert status("/v1/fleet/pull-messages") == status("/v1/fleet/register-node") == 401
    assert {status(path) for path in ("/v1/control/start-run", "/v1/runtime/acquire-task", "/docs")} == {404}
    assert status("/v1/fleet/push-object", **{"content-length": str(2**30)}) == 413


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
        federation.join(name, model=model)
    federation.serve(model="m.py:net", rounds=1)
    assert "Pass it as --model" in federation.end("b")
    assert "is not the server's model" in federation.end("c")
    assert federation.end("server") == federation.end("a") == ""
    served = horizontal.load("server").summary
    held = [len(np.load(f"{name}.npz")["y_val"]) for name in SITES]
    assert served["untested"] == ["b", "c"]
    assert served["history"][1]["missing"] == pytest.approx(1 - held[0] / sum(held))
    assert "missing_by_class" not in horizontal.load("at-a").history


def test_the_commands_train_on_tables_and_each_site_can_predict(federation):
    rng = np.random.default_rng(0)
    for name in "ab":
        dose = rng.normal(50, 10, 300)
        ward = rng.choice(["north", name], 300)
        table = pd.DataFrame({"dose": dose, "ward": ward, "who": [f"{name}-patient {n}" for n in range(300)]})
        table.assign(sick=np.where(dose > 50, "yes", "no")).to_csv(f"{name}.csv", index=False, sep=",;"[name == "b"])
    federation.join("b", "b.csv", drop="who")
    flkit = [Path(sys.executable).with_name("flkit")]
    common = ["--certs", "certs", "--no-progress", "--json"]
    serving = [*flkit, "horizontal", "serve", "--sites", "a,b", "--listen", federation.address, *common]
    joining = [*flkit, "horizontal", "join", "a.csv", "--name", "a", "--server", federation.address, *common]
    joining += ["--drop", "who"]
    with subprocess.Popen(joining, stdout=subprocess.PIPE) as joined:
        try:
            options = ["--label", "sick", "--rounds", "2", "--local-epochs", "5", "--drop", "ward"]
            served = json.loads(subprocess.run([*serving, *options], stdout=subprocess.PIPE, timeout=200).stdout)
            own = json.loads(joined.communicate(timeout=100)[0])
        finally:
            joined.kill()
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
