"""What an earlier flkit stored opens whole. If a test here fails, mend the code: the stored sets never change."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from flkit import horizontal
from flkit.shared.storage.run_folder import RunFolder
from flkit.shared.tls.credentials import Credentials
from flkit.vertical.privacy.ledger import Ledger


def assert_holds(path, expected, tolerance=1e-5):
    """A later table may have more columns."""
    expected = pd.read_csv(expected)
    pd.testing.assert_frame_equal(pd.read_csv(path)[expected.columns], expected, rtol=0, atol=tolerance)


def numbers(text):
    return set(re.findall(r"\d+\.\d+", text))


@pytest.mark.slow
def test_every_folder_gives_its_report_again(stored):
    for name in stored.folders:
        stored.flkit(f"report {name}")
        page = Path(name, "report.md").read_text(encoding="utf-8")
        assert numbers(Path("expected", name, "headline.txt").read_text(encoding="utf-8")) <= numbers(page)
        assert all(Path(name, figure).stat().st_size for figure in re.findall(r"\]\((report/.+)\)", page))
        for table in Path("expected", name).glob("*.csv"):
            assert_holds(Path(name, "report", table.name), table)


def test_every_model_predicts_as_it_did(stored):
    for name, line in stored.predictions.items():
        stored.flkit(f"{line} --output {name}.out.csv")
        assert_holds(f"{name}.out.csv", f"expected/{name}.csv")


def test_the_same_command_returns_what_is_stored(stored, capsys):
    for name, line in stored.commands.items():
        records = {path: path.stat().st_mtime_ns for path in Path(name).rglob("records/*")}
        summary = RunFolder(Path(name)).summary()
        stored.flkit(f"{line} --out {name} --no-report --json")
        again = json.loads(capsys.readouterr().out)
        for key in summary.keys() & {"test", "weights_sha256", "models", "counts"}:
            assert again[key] == summary[key]
        assert {path: path.stat().st_mtime_ns for path in Path(name).rglob("records/*")} == records


def test_an_unfinished_run_resumes_and_ends_as_it_would_have(stored):
    begun = Path("unfinished/records/0002.json").read_bytes()
    stored.flkit(f"{stored.unfinished} --out unfinished --no-report --workers 1")
    assert Path("unfinished/records/0002.json").read_bytes() == begun
    losses = horizontal.load("unfinished").history["validation_loss"].tolist()
    assert losses == pytest.approx([row["validation_loss"] for row in stored.history], abs=1e-3)
    stored.flkit("horizontal predict unfinished shapes.npz --output out.csv")
    assert_holds("out.csv", "expected/unfinished.csv", 1e-3)


def test_a_run_with_client_state_can_be_extended(stored):
    for name in sorted(stored.commands.keys() & {"personal", "ditto"}):
        before = horizontal.load(name).summary["history"]
        for out in (name, f"{name}-anew"):
            stored.flkit(f"{stored.commands[name]} --rounds 4 --out {out} --no-report --workers 1")
        longer, anew = (horizontal.load(out).summary["history"] for out in (name, f"{name}-anew"))
        assert longer[: len(before)] == before
        assert longer[4]["validation_loss"] == pytest.approx(anew[4]["validation_loss"], abs=0.01)


def test_keys_still_open_and_the_authority_signs_on(stored):
    for name in stored.keys.keys() - {"authority"}:
        assert Credentials.load(Path("certs"), name).key.private_numbers().private_value == stored.keys[name]
    stored.flkit("certs certs --parties east")
    assert Credentials.load(Path("certs"), "east").root == Credentials.load(Path("certs"), "north").root


def test_the_ledger_remembers_what_its_patients_have_spent(stored):
    assert [Ledger(Path("ledger")).total([patient]) for patient in ("P000", "stranger")] == [1, 0]


@pytest.mark.servers
def test_the_parts_of_a_served_model_predict_together(stored):
    stored.together(stored.vertical, server="--predict new.csv --output joint.csv")
    assert_holds("joint.csv", "expected/joint.csv")


@pytest.mark.servers
def test_a_served_run_goes_on_with_its_sites_personal_layers(stored):
    before = horizontal.load("served").summary["history"]
    stored.together(stored.horizontal, server="--rounds 3")
    history = horizontal.load("served").summary["history"]
    assert history[:3] == before
    assert history[3]["clients_trained"] == 2
    assert horizontal.load("site").summary["rounds_run"] == 3
