import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import confusion_matrix, log_loss

from flkit import datasets, horizontal
from flkit.datasets.loading import load_chosen
from flkit.horizontal import InputError

TABLE = {"dataset": "t.csv", "label": "ill", "client_column": "site"}
NET = """
import torch
class Net(torch.nn.Linear):
    def __init__(self, shape, classes):
        super().__init__(shape[0], classes)
        self.register_buffer("noise", torch.rand(shape), persistent=False)
    def forward(self, x):
        return super().forward(x + self.noise)
"""


@pytest.fixture(autouse=True)
def files(own_folders, patients, arrays):
    patients.sort_values("site", key=lambda site: site.str.lower(), kind="stable").to_csv("t.csv", index=False)
    np.savez("d.npz", **arrays)


def shares(frame):
    return frame.filter(like="probability_").to_numpy(np.float32)


def test_a_new_process_predicts_what_training_scored(run):
    Path("net.py").write_text(NET)
    trained = run(**TABLE, model="net.py:Net", seed=3)
    command = [sys.executable, "-c", "from flkit.cli.app import main; main()", "horizontal", "predict"]
    subprocess.run([*command, trained.folder, "t.csv", "--output", "p.csv"], check=True)
    written = pd.read_csv("p.csv", dtype={"patient": str})
    assert list(written) == ["patient", "prediction", "probability_no", "probability_yes"]
    assert (shares(written) == shares(trained.predict("t.csv"))).all()
    test = load_chosen(datasets.DataSpec.build(TABLE)).rows["test"]
    truth = pd.read_csv("t.csv")["ill"][test]
    assert confusion_matrix(truth, written["prediction"][test]).tolist() == trained.summary["confusion"]
    assert log_loss(truth, shares(written)[test]) == pytest.approx(trained.summary["test"]["loss"], rel=1e-5)
    Path("net.py").write_text(NET.replace("x + ", "x - "))
    with pytest.raises(InputError, match="no longer computes"):
        horizontal.predict(trained.folder, "t.csv")


def test_new_rows_need_only_the_model_s_columns(run, patients):
    trained = run(**TABLE)
    expected = trained.predict(patients)[:3]
    new = patients[:3].drop(columns=["ill", "site"]).assign(note=[1, 2, "x"]).iloc[:, ::-1].rename(columns=str.upper)
    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    np.testing.assert_allclose(shares(trained.predict("new.csv")), shares(expected), atol=1e-6)
    assert trained.predict(new, id="note")["NOTE"].tolist() == ["1", "2", "x"]
    assert trained.predict(patients.iloc[[7, 2, 2]]).index.tolist() == [7, 2, 2]
    assert "in 3 of the rows" in trained.predict(new.assign(WARD=7, AGE=None)).attrs["notes"][-1]
    with pytest.raises(InputError, match='lacks column "age"'):
        trained.predict(new.drop(columns="AGE"))
    with pytest.raises(InputError, match="one of the inputs"):
        horizontal.predict(trained, "new.csv", output="new.csv")


def test_an_empty_row_keeps_its_place_and_gets_no_prediction(run, patients):
    trained = run(**TABLE, drop="patient")
    new = patients[5:9][["age", "dose", "ward"]]
    expected = shares(trained.predict(new)).copy()
    new = new.drop(index=6).reindex(new.index)
    expected[1] = np.nan
    new.to_csv("new.csv", index=False)
    for source in (new, "new.csv", new.astype(object).fillna("NA")):
        found = trained.predict(source)
        np.testing.assert_allclose(shares(found), expected, atol=1e-6)
        assert (found["row"].tolist(), found["prediction"].isna().sum()) == ([1, 2, 3, 4], 1)
        assert "no prediction" in found.attrs["notes"][0]
    assert trained.predict(new).index.tolist() == [5, 6, 7, 8]
    assert trained.predict(patients)["patient"].tolist() == patients["patient"].tolist()
    with pytest.raises(InputError, match="scales may differ"):
        trained.predict(new.assign(dose="5%"))


def test_numbered_columns_must_keep_their_places(run, patients):
    patients[["ill", "age", "dose", "patient"]].to_csv("t.csv", index=False, header=False)
    trained = run(dataset="t.csv", header=False, label=1)
    assert len(trained.predict("t.csv")) == 300
    with pytest.raises(InputError, match="knows 4 by their number"):
        trained.predict(patients[["age", "dose", "dose"]])


def test_a_client_predicts_with_its_own_layers(run):
    trained = horizontal.load(run(**TABLE, strategy="fedper").folder)
    own = shares(trained.predict("t.csv", client="West"))
    with torch.no_grad():
        np.testing.assert_allclose(own, trained.client_model(2)(trained.inputs("t.csv")).softmax(1), atol=1e-6)
    assert not np.allclose(own, shares(trained.predict("t.csv", client=0)))
    with pytest.raises(InputError, match="no client 3"):
        trained.predict("t.csv", client=3)


def test_a_model_from_python_is_passed_again(run):
    def linear(shape, classes):
        return torch.nn.Linear(shape[0], classes)

    trained = run(**TABLE, model=linear)
    with pytest.raises(InputError, match="Pass it again"):
        horizontal.predict(trained.folder, "t.csv")
    with pytest.raises(InputError, match="do not fit"):
        horizontal.predict(trained.folder, "t.csv", model="mlp")
    assert horizontal.predict(trained.folder, "t.csv", model=linear).equals(trained.predict("t.csv"))


def test_images_predict_alike_from_arrays_and_from_files(run, arrays):
    trained = run(dataset="d.npz", model="course-cnn")
    expected = horizontal.predict(trained.folder, "d.npz")
    assert (
        confusion_matrix(arrays["y_test"], expected["prediction"].astype(int)).tolist()
        == (trained.summary["confusion"])
    )
    assert log_loss(arrays["y_test"], shares(expected)) == pytest.approx(trained.summary["test"]["loss"], rel=1e-5)
    Path("new/deep").mkdir(parents=True)
    for number, pixels in enumerate(arrays["x_test"]):
        Image.fromarray(pixels).save(f"new/deep/{number:02}.png")
    assert trained.predict("new")["file"][1] == "deep/01.png"
    for source in ("new", arrays["x_test"]):
        assert (shares(trained.predict(source)) == shares(expected)).all()
    Image.new("L", (30, 20), 90).save("wide.png")
    assert len(trained.predict("wide.png", resize=True)) == 1
    for source, message in (
        ("wide.png", "Pass --resize"),
        (arrays["x_test"] / 255, "Scale them alike"),
        (arrays["x_test"][0], "takes rows of"),
        ("t.csv", "not a readable image"),
    ):
        with pytest.raises(InputError, match=message):
            trained.predict(source)
