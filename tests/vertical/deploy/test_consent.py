"""Nothing that is computed from a party's table is sent before its user has agreed."""

import builtins
import os
import pty
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich import console

from flkit import vertical
from flkit.vertical import InputError
from flkit.vertical.deploy.local_table import LocalTable
from flkit.vertical.deploy.messages import MalformedMessageError, Message
from flkit.vertical.deploy.party import consent
from flkit.vertical.deploy.party.handler import RequestHandler
from flkit.vertical.deploy.party.rebuild_estimate import estimate_rebuild
from flkit.vertical.deploy.plan import TrainingPlan
from flkit.vertical.deploy.spec import VerticalJoinSpec
from flkit.vertical.spec import ComparisonSpec


def typing(answer):
    """Put a process at a terminal with this input, and have it note in "replies" what it replies to."""

    def at_a_terminal():
        keyboard, terminal = pty.openpty()
        sys.stdin = open(terminal)  # noqa: PTH123, SIM115
        sys.stderr = open(os.dup(terminal), "w")  # noqa: PTH123, SIM115
        os.write(keyboard, answer)
        reply = RequestHandler.reply

        def noted(self, request):
            parts = reply(self, request)
            with Path("replies").open("a") as file:
                file.write(f"{request.kind} {sorted(parts)}\n")
            return parts

        Path("replies").write_text("")
        RequestHandler.reply = noted

    return at_a_terminal


def join_spec(**options):
    return VerticalJoinSpec.build({"id": "patient", "name": "lab", "server": "127.0.0.1:1", "certs": "c"} | options)


def disclosure(epochs=5, r2=0.5, column="sugar"):
    plan = TrainingPlan(ComparisonSpec(epochs=epochs), position=1, protected=True, label="outcome")
    return consent.Disclosure(plan, 300, {column: r2})


@pytest.fixture
def notebook(monkeypatch):
    """Act as a notebook, whose user gives the answers in the list that this returns."""
    answers = []
    monkeypatch.setattr(console, "_is_jupyter", lambda: True)
    monkeypatch.setattr(builtins, "input", lambda prompt: answers.pop(0))
    return answers


def test_without_a_terminal_join_needs_an_option_and_does_not_wait_for_the_server(net):
    with pytest.raises(InputError, match=r"no terminal to ask in\. Add --yes .* --max-rebuild") as refusal:
        vertical.join(net.tables["lab"], name="lab", server=net.address, **net.common)
    assert refusal.value.exit_code == 2


def test_a_party_is_asked_before_its_ids_are_matched_and_may_decline(net, capfd):
    server = net.serve(epochs=2, out="server")
    assert "above --max-rebuild" in str(net.join(first=typing(b""), max_rebuild=0.1).result())
    assert Path("replies").read_text() == "hello []\n"
    declined = net.join(first=typing(b"\n"), yes=False).result()
    assert (declined.exit_code, Path("replies").read_text()) == (2, "hello []\n")
    assert "No ID was matched" in str(declined)
    assert "above --max-rebuild" in str(net.join(yes=False, max_rebuild=0.1).result())
    assert "  sugar" in capfd.readouterr().err
    assert not any(map(os.path.exists, ["server", "runs", "ledger/draw-1.safetensors"]))
    # One answer is enough, though fewer rows match than the party has.
    table = net.tables["lab"].replace({"patient": {"0001": "unknown to the clinic"}})
    assert set(net.join(first=typing(b"y\n"), table=table, yes=False).result()["rebuild"]) == {"sugar", "iron"}
    assert server.result()["rows"] == 299


def test_a_party_is_asked_again_before_ids_to_predict_are_matched(net):
    server = net.serve(epochs=1, predict=net.tables["clinic"][:40], output="p.csv")
    assert "To answer for fewer patients" in str(net.join(first=typing(b"y\nn\n"), yes=False).result())
    assert Path("replies").read_text().count("match") == 1
    assert "above --max-rebuild" in str(net.join(max_rebuild=0).result())
    assert not Path("p.csv").exists()
    assert net.join(first=typing(b"y\n"), yes=False).result()["rows"] == 300
    assert server.result()["predictions"]["rows"] == 40


@pytest.mark.parametrize("kind", ["match", "points", "plan", "forward", "embed", "choose rows", "predict"])
@pytest.mark.parametrize("purpose", ["train", "predict"])
def test_a_request_that_skips_the_proposal_gets_no_reply(tables, kind, purpose):
    spec = join_spec(yes=True)
    with closing(RequestHandler(LocalTable.read("lab", tables["lab"], spec), spec)) as handler:
        assert handler.reply(Message("hello", 1, {"run": "0" * 16})) == {}
        with pytest.raises(MalformedMessageError):
            handler.reply(Message(kind, 2, {"purpose": purpose}))


def test_a_plan_that_grows_after_the_matching_needs_consent_again(notebook):
    agreed = disclosure()
    consent.confirm_after_matching(disclosure(epochs=4, r2=0.55), agreed, join_spec())
    for larger in (disclosure(epochs=12), disclosure(r2=0.7)):
        notebook += ["no", "yes"]
        with pytest.raises(InputError, match="No embedding was sent"):
            consent.confirm_after_matching(larger, agreed, join_spec())
        consent.confirm_after_matching(larger, agreed, join_spec())
        assert not notebook
    with pytest.raises(InputError, match="above --max-rebuild"):
        consent.confirm_after_matching(disclosure(r2=0.55), agreed, join_spec(max_rebuild=0.52))


def test_a_rise_in_any_column_needs_consent_again():
    agreed = replace(disclosure(), rebuild={"sugar": 0.95, "iron": 0.1})
    assert replace(agreed, rebuild={"sugar": 0.95, "iron": 0.9}).exceeds(agreed)


def test_a_limit_alone_does_not_agree_to_a_server_without_protection():
    unprotected = replace(disclosure(), plan=replace(disclosure().plan, protected=False))
    with pytest.raises(InputError, match="protection is off"):
        consent.ask_to_train(unprotected, 300, join_spec(max_rebuild=0.9))
    consent.ask_to_train(unprotected, 300, join_spec(max_rebuild=0.9, yes=True))


def test_the_estimate_grows_with_every_fold_of_the_plan():
    columns = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 40))).add_prefix("column")

    def worst(repeats):
        settings = ComparisonSpec(epochs=1, folds=5, repeats=repeats, batch_size=100, embedding=2)
        return max(estimate_rebuild(replace(disclosure().plan, settings=settings), columns, None).values())

    assert worst(1) + 0.2 < worst(6) < worst(21) == 1


@pytest.mark.usefixtures("notebook")
def test_a_notebook_that_no_one_attends_needs_an_option(monkeypatch):
    def unattended(prompt):
        raise NotImplementedError

    monkeypatch.setattr(builtins, "input", unattended)
    consent.require_way_to_consent(join_spec())
    with pytest.raises(InputError, match="yes=True"):
        consent.ask_to_train(disclosure(), 300, join_spec())


def test_the_prompt_shows_no_escape_code_of_a_column_s_name(capsys):
    consent.ask_to_train(disclosure(column="\x1b[2Jsugar"), 300, join_spec(yes=True))
    shown = capsys.readouterr().err
    assert "sugar" in shown
    assert "\x1b" not in shown
