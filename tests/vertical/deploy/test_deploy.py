"""`serve` and `join` on a good network: results, refusals, restarts and predictions."""

import json
import runpy
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import pandas as pd
import pytest
import torch

from flkit import vertical
from flkit.shared.storage.run_folder import RunFolder
from flkit.shared.tls.authority import issue
from flkit.shared.tls.credentials import Credentials
from flkit.shared.tls.names import Address
from flkit.vertical import InputError
from flkit.vertical.deploy import join, messages, serve
from flkit.vertical.deploy.label_holder.labels import read_label_column
from flkit.vertical.deploy.label_holder.training import FoldTrainer
from flkit.vertical.deploy.local_table import LocalTable
from flkit.vertical.deploy.messages import Message
from flkit.vertical.deploy.party import connection, handler
from flkit.vertical.deploy.party import run as party_run
from flkit.vertical.deploy.party.handler import RequestHandler
from flkit.vertical.deploy.party.run import PartyRun
from flkit.vertical.deploy.spec import VerticalServeSpec
from flkit.vertical.privacy import stages
from flkit.vertical.privacy.ledger import Ledger
from flkit.vertical.tasks import make_task

HARNESS = runpy.run_path(str(Path(__file__).with_name("harness.py")))
Child = HARNESS["Child"]
at_call = HARNESS["at_call"]
die = HARNESS["die"]
PLAIN = {"protect": False, "epochs": 4, "embedding": 3, "folds": 2}


def local(net, compare, names):
    options = {"epochs": 4, "embedding": 3, "private": False}
    return {"split": compare({name: net.tables[name] for name in names}, **options).summary["models"]["split"]}


def dropping(inputs, embedding):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, embedding))


@pytest.mark.parametrize("encoder", [None, dropping])
def test_with_protection_off_a_single_split_has_the_local_run_s_very_predictions(net, compare, encoder):
    options = {"folds": 1, "batch_size": 8, "encoder": encoder}
    party = net.join(encoder=encoder)

    def keeping():
        RunFolder.remove = lambda *_: None

    net.serve(keeping, out="server", **PLAIN | options).result(), party.result()
    (record,) = compare(
        {name: net.tables[name] for name in ("clinic", "lab")}, epochs=4, embedding=3, **options
    ).records
    received = RunFolder(Path("server")).read_arrays("received-1.safetensors")
    assert received["plain"].tolist() == record["models"]["split"]["probabilities"]


def test_with_protection_off_the_scores_over_folds_are_the_local_run_s(net, compare):
    net.tables["lab"] = net.tables["lab"][20:].sample(frac=1, random_state=0)
    net.tables["clinic"].loc[50:59, "outcome"] = None
    parties = [net.join("lab"), net.join("gp")]
    summary = net.serve(parties="lab,gp", **PLAIN).result()
    assert summary["models"] == local(net, compare, ["clinic", "lab", "gp"])
    assert [party.result()["rows"] for party in parties] == [summary["rows"]] * 2 == [270] * 2


@pytest.mark.usefixtures("quick_restarts")
def test_kills_at_each_role_lose_no_finished_epoch(net, compare):
    def noting_epochs():
        save = FoldTrainer._save_checkpoint

        def noted(self, local_parties, head, fold, progress):
            save(self, local_parties, head, fold, progress)
            with Path("epochs").open("a") as file:
                file.write(f"{fold.number}.{progress.epoch} ")
            if (fold.number, progress.epoch) == (2, 2):
                die(None)

        FoldTrainer._save_checkpoint = noted

    server = net.serve(noting_epochs, parties="lab,gp", **PLAIN)
    gp = net.join("gp")
    # In the middle of an epoch; with an epoch that the server lacks; and just before the fold's last embeddings.
    for method in ((RequestHandler, "_forward", 7), (PartyRun, "save_epoch", 2), (PartyRun, "end_fold", 1)):
        assert net.join("lab", at_call(*method, die)).result() is None
    assert "does not have this party's part" in str(net.join("lab", out="elsewhere").result())
    assert "not those with which" in str(net.join("lab", drop="iron").result())
    assert "lacks IDs" in str(net.join("lab", table=net.tables["lab"][5:]).result())
    lab = net.join("lab")
    assert server.result() is None
    summary = net.serve(noting_epochs, parties="lab,gp", **PLAIN).result()
    assert summary["models"] == local(net, compare, ["clinic", "lab", "gp"])
    assert Path("epochs").read_text() == "1.1 1.2 1.3 1.4 2.1 2.2 2.3 2.4 "
    assert lab.result()["status"] == gp.result()["status"] == "finished"
    assert net.serve(parties="lab,gp", **PLAIN).result() == summary


@pytest.mark.usefixtures("quick_restarts")
def test_a_malformed_message_costs_only_its_sender_the_connection(net, compare):
    def with_embedding(change):
        return at_call(RequestHandler, "_forward", 2, lambda parts: {"embedding": change(parts["embedding"])})

    def small_order(parts):
        return parts | {"mine": np.zeros_like(parts["mine"])}

    flaws = [
        ("cannot be read", at_call(Message, "encode", 2, lambda _: b"\x80\x04not a message")),
        ("not for step 2", at_call(Message, "encode", 2, lambda _: Message("propose training", 7).encode())),
        ("ids is not a number", at_call(RequestHandler, "_match", 1, lambda _: {"ids": 10**12})),
        ("not in the group", at_call(RequestHandler, "_points", 1, small_order)),
        ("wrong shape", with_embedding(lambda values: values[1:])),
        ("right type", with_embedding(lambda values: values.astype(float))),
        ("not finite", with_embedding(lambda values: values * np.nan)),
        ("too large", with_embedding(lambda values: values + 1e30)),
        ("RESOURCE_EXHAUSTED", with_embedding(lambda _: np.zeros(messages.MAX_MESSAGE_BYTES, np.uint8))),
    ]
    server = net.serve(parties="lab,gp", **PLAIN)
    gp = net.join("gp")
    for words, flaw in flaws:
        assert words in str(net.join("lab", flaw).result())
    assert net.join("lab").result()["status"] == gp.result()["status"] == "finished"
    assert server.result()["models"] == local(net, compare, ["clinic", "lab", "gp"])


def test_a_party_that_hangs_is_dropped_and_comes_back(net, capfd):
    server = net.serve(deadline=2, epochs=2, progress=True)
    hang = at_call(RequestHandler, "_forward", 3, lambda parts: time.sleep(3) or parts)
    assert net.join("lab", hang, progress=True).result()["rows"] == server.result()["rows"] == 300
    log = capfd.readouterr().err
    assert "lab gave no reply in 2 s" in log
    assert log.count("Matching 300 IDs") == 1


def test_a_wrong_or_missing_certificate_is_refused(net):
    def call(key_and_certificate):
        pems = [Path(name).read_bytes() for name in ("certs/lab/ca.pem", *key_and_certificate)]
        with grpc.secure_channel(net.address, grpc.ssl_channel_credentials(*pems), messages.GRPC_OPTIONS) as channel:
            try:
                return next(channel.stream_stream(f"/{messages.SERVICE}/{messages.METHOD}")(iter([]), timeout=20))
            except grpc.RpcError as error:
                return error.code().name

    def trusting_the_server():
        connection._HANG_UP_PAUSE = 0
        pem = Credentials.pem
        Credentials.pem = lambda own, file: Path("certs/lab", file).read_bytes() if file == "ca.pem" else pem(own, file)

    issue(Path("other"), ["127.0.0.1"], ["lab"], [])
    server = net.serve(epochs=1)
    refusals = {
        'refuses the certificate of "stranger"': net.join("stranger").result(),
        "The certificate of the server": net.join("lab", certs="other").result(),
        "refuses the certificate in": net.join("lab", trusting_the_server, certs="other").result(),
        'is for "gp", not "lab"': net.join("lab", certs="certs/gp").result(),
    }
    assert all(isinstance(error, InputError) and words in str(error) for words, error in refusals.items()), refusals
    for files in ([], ["other/lab/key.pem", "other/lab/cert.pem"]):
        assert Child(lambda files=files: call(files)).result() == "UNAVAILABLE"
    assert "port is taken" in str(net.serve(out="second").result())
    assert net.join("lab").result()["rows"] == server.result()["rows"] == 300


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_nothing_that_a_party_sees_depends_on_the_true_labels(net, task):
    def heard(name):
        def listen():
            answer = RequestHandler.reply
            party_run._secret_seed = lambda: 1

            def noted(self, message):
                fresh = ("run", "points", "chosen")  # These are drawn anew for every run.
                parts = {key: part for key, part in (message.values | message.arrays).items() if key not in fresh}
                with Path(name).open("ab") as file:
                    file.write(Message.from_parts(message.kind, message.step, parts).encode())
                reply = answer(self, message)
                assert b"patient-" not in message.encode() + Message.from_parts("", 0, reply).encode()
                return reply

            RequestHandler.reply = noted

        options = {"bounds": "0,10"} if task == "regression" else {}
        stopping = lambda: setattr(stages, "_SHORT", 0)  # noqa: E731
        party = net.join("lab", listen)
        server = net.serve(stopping, out=f"{name}-run", patience=2, folds=2, **options)
        assert party.result()["status"] == "finished"
        return Path(name).read_bytes(), server.result()

    clinic = net.tables["clinic"]
    sugar = net.tables["lab"]["sugar"]
    for table in net.tables.values():
        table["patient"] = "patient-" + table["patient"]
    clinic["outcome"] = sugar if task == "regression" else pd.qcut(sugar, 3, ["a", "b", "c"]).astype(str)
    one, first = heard("one")
    clinic.loc[:27, "outcome"] = 9.5 if task == "regression" else "a"
    other, second = heard("other")
    assert one == other
    assert first["models"] != second["models"]
    assert (first["privacy"]["drawn"], second["privacy"]["drawn"], second["privacy"]["total_epsilon"]) == (300, 0, 1)


@pytest.mark.usefixtures("quick_restarts")
def test_a_protected_run_resumes_to_the_same_result_from_the_party_s_own_secret(net):
    def models(out, secret, *kills):
        def known():
            party_run._secret_seed = lambda: secret

        server = net.serve(out=out, epochs=3)
        for kill in kills:
            assert net.join(first=lambda kill=kill: (known(), kill())).result() is None
        net.join(first=None if kills else known).result()
        return server.result()["models"]

    whole = models("whole", 1)
    assert models("cut", 1, at_call(RequestHandler, "_forward", 12, die)) == whole != models("other", 2)


def test_ids_that_do_not_match_end_the_run_and_are_quoted_to_no_one(net):
    party = net.join(table=net.tables["lab"].assign(patient=range(300)))
    error = net.serve().result()
    assert isinstance(error, InputError)
    assert "Only 0 of the 300 labelled IDs" in str(error)
    assert str(party.result()) == "The server ended the run. Its own screen says why."


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        (np.linspace(0, 1, 300), {}, "Give --bounds LOW,HIGH"),
        (["a", "b"] * 149 + ["c"] * 2, {}, 'Class "c" .* --classes'),
        (["a", "b", "c"] * 100, {"classes": "a,b"}, '"c", which is not in --classes'),
        (["a", "b"] * 150, {"parties": "clinic"}, "as is one of --parties"),
        (["a", "b"] * 150, {"predict": "new.csv"}, "go together"),
        (np.linspace(0, 1, 300), {"bounds": "1,0"}, "the lower one first"),
        (["a", "b"] * 150, {"encoder_sizes": [4] * 9}, "Shorten --encoder-sizes"),
        (["a", "b"] * 150, {"predict": pd.DataFrame({"patient": ["1"]}), "output": "p.csv"}, "lacks age"),
        (np.linspace(5, 99, 300), {"bounds": "0,10"}, "284 of the 300 .* outside --bounds"),
        (lambda clinic: clinic["smoker"], {}, 'true labels to every party.* --drop "smoker"'),
        (["no", "yes", "unknown"] * 99 + ["no", "yes", "maybe"], {}, 'Class "maybe" .* --classes'),
    ],
)
def test_bad_input_is_refused_before_listening(net, outcome, options, message):
    options = net.common | {"label": "outcome", "parties": "lab", "listen": net.address} | options
    with pytest.raises(InputError, match=message):
        serve.serve({"clinic": net.tables["clinic"].assign(outcome=outcome)}, VerticalServeSpec.build(options))


@pytest.mark.parametrize("words", [("no", "yes", "maybe"), ("0", "1", "2")])
def test_with_declared_classes_no_label_decides_whether_another_is_a_gap(net, words):
    def read(first, *more):
        options = {"label": "outcome", "parties": "lab", "listen": net.address, "classes": [*words, *more]}
        spec = VerticalServeSpec.build(net.common | options)
        clinic = net.tables["clinic"].assign(outcome=[first, *[words[1], "Unknown", "n/a", words[0]] * 75][:300])
        return read_label_column(LocalTable.read("clinic", clinic, spec), spec).y[1:5].tolist()

    assert read(words[0], "unknown") == read(words[2], "unknown") == [1, 3, -1, 0]
    assert read(words[0]) == read(words[2]) == [1, -1, -1, 0]


def test_a_party_leaves_out_its_copy_of_the_label(net, capfd):
    copied = net.tables["lab"].assign(Outcome=net.tables["clinic"]["outcome"])
    server = net.serve(epochs=1)
    assert "Add columns to learn from" in str(net.join(table=copied[["patient", "Outcome"]]).result())
    share = net.join(table=copied).result()
    assert (set(share["rebuild"]), list(share["dropped"])) == ({"sugar", "iron"}, ["Outcome"])
    assert 'Left out "Outcome"' in capfd.readouterr().err
    assert server.result()["rows"] == 300


def test_a_repeated_command_has_the_ledger_s_present_total(net, capfd):
    def total(**options):
        privacy = net.serve(epochs=1, out="first", **options).result()["privacy"]
        return privacy["total_epsilon"], "Started a new ledger in " in capfd.readouterr().err

    party = net.join()
    assert total() == (1, True)
    assert party.result()["rows"] == 300
    Ledger(None).draw("death", ["0007"], make_task("binary", ("a", "b")), np.zeros(1, int), 4.0, None)
    assert [total(), total(ledger="mistyped")] == [(5, False), (5, True)]
    assert "ε = 5 in total" in repr(vertical.load("first"))


def test_predictions_come_from_the_finished_run_or_are_refused(net):
    def predict(**options):
        return net.serve(**{"parties": "gp,lab", "epochs": 1, "predict": new, "output": "p.csv"} | options).result()

    new = net.tables["clinic"][:40].drop(columns="outcome")
    new.loc[:2, "patient"] = None
    tables = []
    for order in ("lab,gp", "gp,lab"):
        parties = [net.join("lab"), net.join("gp")]
        summary = predict(parties=order)
        assert [party.result()["plan"]["number"] for party in parties] == [1, 2]
        assert summary["predictions"]["notes"] == ["Rows of clinic left out for having no ID: 3."]
        tables.append(Path("p.csv").read_bytes())
    assert tables[0] == tables[1]
    Path("mine.csv").write_text("patient,notes\n")
    assert "holds another table" in str(predict(output="mine.csv"))
    assert "Cannot write" in str(predict(output="mine.csv/p.csv"))
    assert "lacks age" in str(predict(predict=new.drop(columns="age")))
    assert "epochs is 1 there and 2 here" in str(predict(epochs=2))
    net.tables["clinic"] = net.tables["clinic"][1:]
    assert "labelled rows or its columns differ" in str(predict())
    assert len(list(Path("runs").glob("clinic-*"))) == 1


def test_a_prediction_for_ids_that_no_party_has_is_refused(net):
    party = net.join()
    new = net.tables["clinic"][:40].assign(patient=range(40))
    assert 'No party has any ID of clinic, such as "0"' in str(
        net.serve(epochs=1, predict=new, output="p.csv").result()
    )
    assert "The server ended the run" in str(party.result())


ENCODER = """from torch import nn

def linear(inputs, embedding):
    layer = nn.Linear(inputs, embedding, bias={})
    nn.init.constant_(layer.bias, float(open("bias.txt").read()))
    return layer
"""


def test_a_user_s_encoder_counts_by_its_source_text(net):
    def train(**options):
        return net.serve(epochs=1, encoder="mine.py:linear", out="server", **options).result()

    def predict():
        party = net.join(encoder="mine.py:linear")
        rows = train(predict=net.tables["clinic"][:40], output="p.csv")["predictions"]["rows"]
        return rows, party.result()["rows"]

    Path("bias.txt").write_text("0")
    Path("mine.py").write_text(ENCODER.format(True))
    party = net.join(encoder="mine.py:linear")
    summary = train()
    assert party.result()["rows"] == 300
    assert train() == summary
    Path("mine.py").write_text(ENCODER.format("2 > 1"))
    assert "holds another run: encoder changed" in str(train())

    # Other untrained weights, as from another file or torch version, make another run but do not stop predictions.
    Path("mine.py").write_text(ENCODER.format(True))
    Path("bias.txt").write_text("1")
    assert "holds another run: encoder weights changed" in str(train())
    assert predict() == (40, 300)

    # Format 2 has a trial step's numbers in place of a digest. Its result is not returned as this code's, but predicts.
    folder = RunFolder(Path("server"))
    manifest = folder.manifest()
    manifest["identity"]["encoder"] = ["0" * 16, "1" * 16]
    del manifest["identity"]["encoder weights"]
    folder.write_json("run.json", manifest | {"format": 2})
    assert "did not record your encoder's source" in str(train())
    assert predict() == (40, 300)


def test_a_party_that_diverges_ends_the_run_with_the_cause(net):
    party = net.join(first=lambda: setattr(handler, "is_bounded", lambda _: False))
    error = net.serve().result()
    assert str(error) == "The encoder of lab diverged. Lower --lr."
    assert "needs a lower --lr" in str(party.result())


def test_a_waiting_party_is_told_why(net, capfd):
    def told(first=lambda: None):
        def once():
            first()
            join.time = SimpleNamespace(sleep=die)

        assert net.join(first=once, progress=True).result() is None
        return capfd.readouterr().err

    def unresolved(*_):
        raise socket.gaierror

    def answer_in_plain_text():
        for _ in range(2):  # A party probes before it reads its table, and after.
            with plain.accept()[0] as client, suppress(ConnectionError):
                client.recv(4096)
                client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                client.recv(4096)

    assert told() == f"Waiting for the server at {net.address}.\n"
    assert "does not resolve" in told(lambda: setattr(socket, "getaddrinfo", unresolved))
    with socket.create_server(Address.parse(net.address)) as plain:
        Child(answer_in_plain_text)
    assert "does not speak TLS" in told()


@pytest.mark.parametrize("protect", [True, False])
def test_a_party_s_renamed_copy_of_the_label_is_pointed_out(net, protect):
    net.join(table=net.tables["lab"].assign(coded=net.tables["clinic"]["outcome"] == "yes")), net.join("gp")
    notes = net.serve(parties="lab,gp", protect=protect).result()["notes"]
    assert [note.partition(" give the label away")[0] for note in notes] == ["The embeddings of lab"]


def test_a_finished_run_does_not_train_again_without_its_empty_file(net):
    party = net.join()
    summary = net.serve(epochs=1, out="server").result()
    party.result(), Path("server/released").unlink()
    assert net.serve(epochs=1, out="server").result() == summary


def test_a_table_with_several_rows_a_patient_is_refused(net):
    visits = net.tables["lab"].assign(mrn=np.arange(300) // 3)
    assert 'with the same "mrn" would be both' in str(net.join(table=visits).result())


def test_the_commands_train_and_a_later_call_predicts_jointly(net):
    def command(words):
        words = f"vertical {words} --id patient --certs certs --json".split()
        flkit = Path(sys.executable).with_name("flkit")
        return subprocess.Popen([flkit, *words], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)

    clinic = net.tables["clinic"]
    lab = net.tables["lab"]
    clinic.to_csv("clinic.csv", index=False)
    lab.to_csv("lab.csv", index=False)
    with (
        command(f"join lab.csv --name lab --server {net.address} --out lab --yes") as party,
        command(f"serve clinic.csv --label outcome --parties lab --listen {net.address} --out clinic") as server,
    ):
        try:
            summary, share = (json.loads(one.communicate(timeout=180)[0]) for one in (server, party))
        finally:
            server.kill(), party.kill()
    assert summary["rows"] == share["rows"] == 300
    assert summary["models"]["split_private"]["auc"]["mean"] > 0.9
    assert repr(vertical.load("clinic")).startswith("Split learning with lab")
    kept = {role: b"".join(file.read_bytes() for file in Path(role).rglob("*.*")) for role in ("clinic", "lab")}
    assert [word in kept["lab"] for word in (b"sugar", b"smoker", b"outcome", b"auc")] == [True, False, False, False]
    assert b"sugar" not in kept["clinic"]
    assert not [*Path("clinic").glob("received*"), *Path().glob("*/checkpoint*")]

    new = clinic.drop(columns="outcome")[::-1][:100]
    options = net.common | {"label": "outcome", "parties": "lab", "listen": net.address, "out": "clinic"}
    party = net.join(out="lab", predict=lab[:280])
    summary = Child(lambda: vertical.serve("clinic.csv", predict=new, output="p.csv", **options).summary).result()
    assert summary["predictions"]["missing"] == {"lab": 20}
    assert "predictions" not in party.result()
    frame = pd.read_csv("p.csv", dtype=str)
    assert frame["patient"].tolist() == new["patient"].tolist()
    assert (frame["prediction"] == clinic["outcome"][::-1][:100].to_numpy())[20:].mean() > 0.85
    with pytest.raises(InputError, match="Run serve again with --predict"):
        vertical.predict("clinic", new)
