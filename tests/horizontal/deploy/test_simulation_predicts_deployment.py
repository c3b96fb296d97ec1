"""The same site files give the same model under `run` as under `serve` and `join`."""

import multiprocessing
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from flkit import horizontal
from flkit.datasets import DataSpec
from flkit.datasets.loading import load_chosen
from flkit.datasets.sites.agreement import agree
from flkit.datasets.sites.site_data import SiteData
from flkit.horizontal.deploy import join, serve  # noqa: F401 (imported once, for all forks)
from flkit.horizontal.deploy.served import in_client_order
from flkit.horizontal.deploy.spec import ServeSpec
from flkit.shared.storage.run_folder import claim
from flkit.shared.tls import authority

SITES = ["south", "east"]  # They are not in natural order.
QUIET = {"report": False, "progress": False}


def write_tables():
    """The sites differ in column order, reuse patient numbers, and have values too rare to share."""
    rng = np.random.default_rng(0)
    for site, size in zip(SITES, (140, 90), strict=True):
        age = rng.normal(60, 12, size).round()
        frame = pd.DataFrame(
            {
                "ward": rng.choice(["a", "b", "rare"], size, p=[0.5, 0.45, 0.05]),
                "patient": np.arange(size) // 2,
                "lab": np.where(np.arange(size) < 25, rng.lognormal(0, 2, size), np.nan),
                "age": age,
                "state": np.where(rng.normal(age, 8) > 60, "case", "control"),
            }
        )
        frame.loc[3, "state"] = None
        frame.iloc[:, :: 1 if site == "east" else -1].to_csv(f"{site}.csv", index=False)
    return ".csv", {"label": "state"}


def write_follow_up():
    rng = np.random.default_rng(0)
    for site, size in zip(SITES, (140, 90), strict=True):
        age = rng.normal(size=size)
        months = rng.exponential(20 * np.exp(-age)).round()
        frame = pd.DataFrame({"age": age, "months": months, "state": rng.choice(["dead", "alive"], size)})
        frame.to_csv(f"{site}.csv", index=False)
    return ".csv", {"label": "state", "time": "months"}


def write_amounts():
    write_follow_up()
    return ".csv", {"label": "months", "task": "regression"}


def write_findings():
    rng = np.random.default_rng(0)
    for site in SITES:
        x = rng.normal(size=(90, 4))
        np.savez(site, x_train=x[:70], y_train=x[:70, :3] > 0, x_test=x[70:], y_test=x[70:, :3] > 0)
    return ".npz", {}


def write_series():
    rng = np.random.default_rng(0)
    for number, site in enumerate(SITES):
        y = rng.integers(0, 2 + number, 90)
        x = rng.normal(number + y[:, None, None], size=(90, 16, 2)) * [500, 0.01]
        np.savez(site, x_train=x[:70], y_train=y[:70], x_test=x[70:], y_test=y[70:])
    return ".npz", {}


def write_tokens():
    rng = np.random.default_rng(0)
    for site in SITES:
        ids = rng.integers(0, 20, (90, 5))
        np.savez(site, x_train=ids[:70], y_train=ids[:70, 0] % 2, x_test=ids[70:], y_test=ids[70:, 0] % 2)
    Path("words.py").write_text(
        "from torch import nn\n"
        "def words(shape, n): return nn.Sequential(nn.Embedding(20, 4), nn.Flatten(), nn.Linear(4 * shape[0], n))\n"
    )
    return ".npz", {}


def write_images():
    rng = np.random.default_rng(0)
    for site in SITES:
        for number in range(24):
            folder = Path(site, ("cat", "dog")[number % 2])
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (6, 6), np.uint8)).save(folder / f"{number}.png")
    return "", {}


def in_one_thread(function, *arguments, **options):
    torch.set_num_threads(1)  # OpenMP does not survive a fork.
    function(*arguments, **options)


@pytest.mark.parametrize("write", [write_tables, write_series, write_images])
def test_each_site_has_the_rows_and_inputs_of_its_simulated_client(write):
    suffix, reading = write()
    simulated = load_chosen(DataSpec.build({"dataset": [site + suffix for site in SITES], **reading}))
    sites = {site: SiteData.load(DataSpec.build({"dataset": site + suffix, **reading})) for site in sorted(SITES)}
    record, _ = agree({name: site.describe() for name, site in sites.items()}, [])
    assert (simulated.sites, list(simulated.classes)) == (list(sites), record["classes"])
    for number, site in enumerate(sites.values()):
        x, y = site.agreed(record) if reading else (site.data.x, site.labels_among(record["classes"]))
        for split, rows in site.data.rows.items():
            client_rows = simulated.site_assignment.rows_by_site(simulated.rows[split])[number]
            np.testing.assert_equal((simulated.x[client_rows], simulated.y[client_rows]), (x[rows], y[rows]))


def test_a_simulation_says_when_site_files_share_ids():
    write_tables()
    result = horizontal.partition(dataset=["east.csv", "south.csv"], label="state", report=False)
    assert 'same "patient" occur at several sites (45 times)' in " ".join(repr(result).split())


def test_a_served_run_that_was_begun_keeps_the_order_of_its_sites():
    spec = ServeSpec.build({"sites": SITES, "listen": "127.0.0.1:9092", "certs": "certs", "out": "server"})
    assert in_client_order(spec).sites == ["east", "south"]
    with claim(spec.out, kind="horizontal", label="", identity={}, details={"agreement": {"sites": SITES}}):
        assert in_client_order(spec).sites == ["south", "east"]


@pytest.mark.servers
@pytest.mark.parametrize(
    ("write", "model"),
    [
        (write_tables, None),
        (write_series, None),
        (write_tokens, "words.py:words"),
        (write_follow_up, None),
        (write_amounts, None),
        (write_findings, None),
    ],
)
def test_a_real_federation_ends_with_the_weights_of_its_simulation(write, model, run):
    suffix, reading = write()
    training = {"model": model or "mlp", "precision": "fp32", "rounds": 2, "batch_size": 8, "select": "last"}
    authority.issue(Path("certs"), ["127.0.0.1"], SITES, [])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    commands = [((horizontal.serve,), {"sites": SITES, "listen": address, "out": "server", **training, **reading})]
    for site in SITES:
        options = {"name": site, "server": address, "device": "cpu", "model": model, "out": f"at-{site}"}
        commands.append(((horizontal.join, site + suffix), options))
    processes = [
        multiprocessing.get_context("fork").Process(
            target=in_one_thread, args=arguments, kwargs={"certs": "certs", **QUIET, **options}
        )
        for arguments, options in commands
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(120)
            assert process.exitcode == 0
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()

    served = horizontal.load("server").summary
    simulated = run(dataset=[site + suffix for site in SITES], clients=None, **training, **reading).summary
    for key in ("weights_sha256", "test", "validation", "inputs"):
        assert served[key] == simulated[key]
    assert served.get("curves") == simulated.get("curves")
    assert [client["site"] for client in served["clients"]] == [client["site"] for client in simulated["clients"]]
