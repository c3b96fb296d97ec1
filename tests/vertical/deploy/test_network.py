"""`serve` and `join` through a bad network, and with processes that are paused, doubled or killed."""

import multiprocessing
import os
import runpy
import signal
import time
from pathlib import Path

import pytest

from flkit import vertical
from flkit.vertical import InputError
from flkit.vertical.deploy import join
from flkit.vertical.deploy.label_holder import sessions
from flkit.vertical.deploy.party.handler import RequestHandler

HARNESS = runpy.run_path(str(Path(__file__).with_name("harness.py")))
at_call = HARNESS["at_call"]
die = HARNESS["die"]
FaultyProxy = runpy.run_path(str(Path(__file__).parents[2] / "support/faulty_proxy.py"))["FaultyProxy"]

ENCODER = """from torch import nn

def dropping(inputs, embedding):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Dropout(0.3), nn.Linear(8, embedding))
"""


def proxy_to(net, **options):
    return FaultyProxy(int(net.address.rpartition(":")[2]), **options)


def weights(*folders):
    return [file.read_bytes() for folder in folders for file in sorted(Path(folder).rglob("weights.safetensors"))]


def wait_until(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def holding_at_step(number):
    """Have a party make the file "held" at this step of the training, and go on when that is removed."""

    def hold(parts):
        Path("held").touch()
        wait_until(lambda: not Path("held").exists())
        return parts

    return at_call(RequestHandler, "_forward", number, hold)


def test_spawned_roles_end_with_the_same_weights_through_random_faults(net, capfd):
    Path("mine.py").write_text(ENCODER)
    training = {"protect": False, "epochs": 6, "embedding": 3}
    party = net.join(out="clean lab", encoder="mine.py:dropping")
    assert net.serve(out="clean clinic", **training).result()["rows"] == party.result()["rows"]

    spawn = multiprocessing.get_context("spawn")
    serving = net.common | training | {"label": "outcome", "parties": "lab", "listen": net.address, "out": "clinic"}
    with proxy_to(net, seed=1, rate=0.1, kinds=("close", "reset", "delay", "duplicate"), delay=0.05) as proxy:
        joining = net.common | {"name": "lab", "server": proxy.address, "yes": True, "progress": True}
        joining |= {"out": "lab", "encoder": "mine.py:dropping"}
        roles = [
            spawn.Process(target=vertical.serve, args=[{"clinic": net.tables["clinic"]}], kwargs=serving),
            spawn.Process(target=vertical.join, args=[net.tables["lab"]], kwargs=joining),
        ]
        for role in roles:
            role.start()
        # A silent loss takes seconds to notice, so there is only this one.
        wait_until(Path("clinic/checkpoint.safetensors").exists)
        vanished = proxy.inject("vanish", "up")
        # The faults stop before the end, where two in a row could keep the server waiting for seconds.
        wait_until(lambda: len(proxy.faults) >= 12 or Path("lab/summary.json").exists())
        proxy.rate = 0
        for role in roles:
            role.join(120)

    assert [role.exitcode for role in roles] == [0, 0]
    assert vanished.is_set()
    assert len(proxy.faults) >= 6
    assert weights("clinic", "lab") == weights("clean clinic", "clean lab") != []
    log = capfd.readouterr().err
    assert (log.count("Matching 300 IDs"), log.count("Training")) == (1, 1)
    assert "gRPC UNAVAILABLE" in log


def test_repeated_outages_cost_no_work_and_do_not_end_join(net, capfd):
    server = net.serve(epochs=2)
    with proxy_to(net) as proxy:
        party = net.join(first=holding_at_step(3), server=proxy.address, progress=True)
        wait_until(Path("held").exists)
        for _ in range(5):
            with proxy.outage():
                Path("held").unlink(missing_ok=True)
                attempts = proxy.connections
                wait_until(lambda attempts=attempts: proxy.connections > attempts)
        assert party.result()["rows"] == server.result()["rows"] == 300
    log = capfd.readouterr().err
    assert (log.count("Matching 300 IDs"), log.count("Training")) == (1, 1)


def test_a_second_join_is_refused_and_the_first_goes_on(net, capfd):
    def slowly_until_refused():
        forward = RequestHandler._forward

        def slow_forward(self, request):
            Path("training").touch()
            time.sleep(0 if Path("refused").exists() else 0.3)
            return forward(self, request)

        RequestHandler._forward = slow_forward

    server = net.serve(epochs=10)
    first = net.join(first=slowly_until_refused, progress=True)
    wait_until(Path("training").exists)
    refusal = net.join(out="second").result()
    Path("refused").touch()
    assert isinstance(refusal, InputError)
    assert 'another join as "lab"' in str(refusal)
    assert first.result()["rows"] == server.result()["rows"] == 300
    assert capfd.readouterr().err.count("Training") == 1


def test_a_paused_server_does_not_blame_its_party(net, capfd):
    server = net.serve(epochs=1, deadline=3, progress=True)
    party = net.join(first=holding_at_step(3))
    wait_until(Path("held").exists)
    capfd.readouterr()
    os.kill(server.process.pid, signal.SIGSTOP)
    time.sleep(3.2)
    os.kill(server.process.pid, signal.SIGCONT)
    time.sleep(0.3)
    Path("held").unlink()
    assert party.result()["rows"] == server.result()["rows"] == 300
    assert "gave no reply" not in capfd.readouterr().err


@pytest.mark.parametrize("last_call", [(RequestHandler, "_embed", 2), (RequestHandler, "open_run", 2)])
def test_a_party_that_is_killed_at_the_very_end_finishes_when_restarted(net, monkeypatch, last_call):
    """It dies before its last reply, which the server needs, or after the server has ended the run."""
    monkeypatch.setattr(join, "_END_WAIT_AFTER_RESTART", 1)
    monkeypatch.setattr(sessions, "_RECONNECT_SECONDS", 0.1)
    server = net.serve(epochs=1)
    assert net.join(first=at_call(*last_call, die)).result() is None
    if last_call[1] == "open_run":
        server.process.join(60)
    assert net.join().result()["rows"] == server.result()["rows"] == 300
    assert not list(Path("runs").glob("*/awaiting-end.json"))


def test_a_party_that_misses_the_end_finishes_by_itself(net, monkeypatch, capfd):
    monkeypatch.setattr(join, "_END_WAIT", 0.5)
    server = net.serve(lambda: setattr(sessions.PartyServer, "end_run", lambda *_: None), epochs=1)
    assert net.join(out="lab").result()["rows"] == server.result()["rows"] == 300
    assert "never arrived" in capfd.readouterr().err
    # The server might yet have come back for the last epoch.
    assert Path("lab/checkpoint-odd.safetensors").exists()
