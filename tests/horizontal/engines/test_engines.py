"""Flower's simulation engine and a Ray cluster give what this machine gives."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from flwr.supercore import telemetry

from flkit import horizontal
from flkit.horizontal import FlkitError, InputError
from flkit.horizontal.engines.flower_settings import without_telemetry
from flkit.shared.parallel.cluster import confined

pytestmark = pytest.mark.servers


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "scaffold", "optimizer": "sgd", "available": "0:2-", "remedy": "logit-adjustment"},
        {"strategy": "fedbn", "model": "cifar100-cnn", "sample": 300, "dropout": 0.3},
    ],
)
def test_flower_agrees_with_the_local_engine_and_takes_up_its_run(run, options):
    local = run(rounds=3, **options).summary
    begun = run(rounds=1, **options)
    flower = run(rounds=3, engine="flower", out=begun.folder, **options).summary
    for key in ("weights_sha256", "history", "clients"):
        assert flower[key] == local[key]


def test_a_user_s_client_half_runs_on_flower_and_its_error_ends_the_run(run):
    Path("s.py").write_text("""
from flkit import horizontal

class Rooted(horizontal.Strategy):
    def loss(self, client, inputs, targets):
        if client.round == 2:
            raise MemoryError
        return super().loss(client, inputs, targets) ** 0.5
""")
    options = {"strategy": "s.py:Rooted", "clients": 10}
    with pytest.raises(FlkitError, match="memory ran out"):
        run(rounds=2, engine="flower", out="flower", **options)
    resumed = run(rounds=1, out="flower", **options)
    assert resumed.summary["weights_sha256"] == run(rounds=1, **options).summary["weights_sha256"]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Two nodes that work in another folder, where the study's relative paths lead nowhere."""
    with confined():
        from ray.cluster_utils import Cluster

        with monkeypatch.context() as patch:
            patch.chdir("/")
            head = {"num_cpus": 1, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
            cluster = Cluster(initialize_head=True, head_node_args=head)
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
        yield cluster
        cluster.shutdown()


def test_a_cluster_needs_no_shared_disk_survives_a_node_s_loss_and_gives_the_same_records(cluster, arrays, tmp_path):
    np.savez("d.npz", **arrays)
    Path("c.csv").write_text("0,1,2\n10,5,0\n5,10,20\n")
    Path("s.toml").write_text("seeds = [0, 1]\naxes.lr = [0.01, 0.02]\nbase = { rounds = 2, device = 'cpu' }")
    Path("m.py").write_text(f"""
import os, pathlib, time
from flwr.server.strategy import FedAvg
from torch import nn

def net(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(432, classes))

class Held(FedAvg):
    def aggregate_fit(self, *given):
        if os.getcwd() == "/":
            pathlib.Path("{tmp_path}", f"at {{os.getpid()}}").touch()
            while not os.path.exists("{tmp_path}/go"):
                time.sleep(0.05)
        return super().aggregate_fit(*given)
""")

    def lose_a_node():
        end = time.monotonic() + 200
        while len(list(tmp_path.glob("at *"))) < 2 and time.monotonic() < end:
            time.sleep(0.05)
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        Path(tmp_path, "go").touch()

    options = {"dataset": "d.npz", "counts": "c.csv", "model": "m.py:net", "strategy": "m.py:Held"}
    options |= {"report": False, "progress": False}
    here = horizontal.study("s.toml", out="here", **options)
    threading.Thread(target=lose_a_node, daemon=True).start()
    there = horizontal.study("s.toml", out="there", ray=cluster.address, **options)
    assert (len(list(tmp_path.glob("at *"))), there.summary["counts"]["finished"]) == (2, 4)
    for name in here.runs["run"]:
        ours, theirs = (study.open(name) for study in (here, there))
        assert ours.summary | {"seconds": 0} == theirs.summary | {"seconds": 0}
        assert ours.client_history.equals(theirs.client_history)


def test_a_cluster_that_is_not_there_is_refused_at_once():
    with pytest.raises(InputError, match="No Ray cluster answers"):
        horizontal.study("stopping", dataset="digits", ray="127.0.0.1:1")


def test_flower_and_ray_are_told_to_call_nobody_and_the_environment_is_given_back(monkeypatch):
    monkeypatch.setattr(telemetry, "FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.setattr(os, "environ", {"HOME": "/mine"})
    with without_telemetry(), confined():
        assert telemetry.FLWR_TELEMETRY_ENABLED == os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
        assert os.environ["FLWR_DISABLE_UPDATE_CHECK"] == "1"
        assert Path(os.environ["HOME"], "ray_bootstrap_config.yaml").exists()
    assert os.environ == {"HOME": "/mine"}
