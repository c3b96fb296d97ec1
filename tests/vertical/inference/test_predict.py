import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flkit import vertical
from flkit.vertical import InputError

ENCODER = """
from torch import nn
def make(inputs, embedding):
    return nn.Sequential(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, embedding))
"""


def at_the_end(result):
    kinds = {"patient": str, "probability_yes": np.float32}
    return pd.read_csv(result.folder / "predictions.csv", dtype=kinds, keep_default_na=False)


def test_the_command_predicts_in_a_new_process_what_training_ended_with(tables, compare):
    Path("own.py").write_text(ENCODER)
    tables["clinic"].to_csv("clinic.csv", index=False)
    tables["lab"].sample(frac=1, random_state=0).to_csv("new_lab.csv", index=False)
    result = compare(tables, encoder="lab=own.py:make", fusion="mean", encoder_sizes="8,4", head_sizes="none")
    words = f"vertical predict {result.folder.name} clinic.csv new_lab.csv --output p.csv --encoder own.py:make --json"
    done = subprocess.run([Path(sys.executable).with_name("flkit"), *words.split()], capture_output=True, check=True)
    assert json.loads(done.stdout)["rows"] == 300
    assert Path("p.csv").read_bytes() == (result.folder / "predictions.csv").read_bytes()
    assert list(at_the_end(result)) == ["patient", "prediction", "probability_no", "probability_yes", "missing_parties"]
    with pytest.raises(InputError, match="Give --encoder again"):
        result.predict(tables)


def test_a_patient_missing_at_a_party_is_predicted_from_the_rest_and_marked(tables, compare):
    result = compare(tables, epochs=30)
    frame = result.predict({"clinic": tables["clinic"][:200], "lab": tables["lab"][100:]})
    assert frame["missing_parties"].tolist() == ["lab"] * 100 + [""] * 100 + ["clinic"] * 100
    shares = frame["probability_yes"].to_numpy()
    assert np.array_equal(shares[100:200], at_the_end(result)["probability_yes"][100:200])
    assert np.array_equal(shares[200:], result.predict([tables["lab"]])["probability_yes"][200:])
    assert (frame["prediction"] == tables["clinic"]["outcome"])[frame["missing_parties"] != ""].mean() > 0.65
    tables["clinic"][:200].merge(tables["lab"][100:], how="outer").to_csv("joined.csv", index=False, na_rep="NA")
    pd.testing.assert_frame_equal(result.predict("joined.csv"), frame)


def test_a_few_rows_are_read_as_in_training_and_unseen_categories_pass(tables, compare):
    result = compare(tables)
    clinic = tables["clinic"].drop(columns=["outcome", "site"])
    row = clinic.index[clinic["ward"] == "2"][0]
    clinic.loc[[row]].to_csv("one.csv", index=False)
    tables["lab"].loc[[row]].to_csv("other.csv", index=False)
    alone = result.predict(["other.csv", "one.csv"])["probability_yes"].item()
    assert alone == at_the_end(result)["probability_yes"][row]
    assert result.predict(tables | {"clinic": clinic.assign(ward="new")})["probability_yes"].between(0, 1).all()


def test_a_divided_table_without_ids_is_predicted_row_by_row(tables, compare):
    table = tables["clinic"].merge(tables["lab"]).drop(columns="patient")
    result = compare(table, id=None)
    frame = result.predict(table)
    assert frame["row"].tolist() == at_the_end(result)["row"].tolist() == list(range(1, 301))
    assert frame["probability_yes"].equals(at_the_end(result)["probability_yes"])
    with pytest.raises(InputError, match="lacks iron, which hospital_2 was trained on"):
        result.predict(table.drop(columns="iron"))


def test_parties_with_the_same_column_names_are_never_guessed(tables, compare):
    lab = tables["lab"]
    result = compare({"labels": tables["clinic"][["patient", "outcome"]], "a": lab, "b": lab.assign(iron=lab.sugar)})
    with pytest.raises(InputError, match="fit more than one party"):
        result.predict([lab])
    assert set(result.predict({"b": lab})["missing_parties"]) == {"a"}


def test_each_folder_holds_one_party_s_things_and_belongs_to_one_model(tables, compare):
    one = compare({"../clinic": tables["clinic"], "lab": tables["lab"]})
    other = compare(tables, seed=1)
    files = {path.parent.name: path.read_text() for path in (one.folder / "model").rglob("*.json")}
    holds = {place: [word for word in ("smoker", "sugar", "outcome") if word in text] for place, text in files.items()}
    assert holds == {"1-_clinic": ["smoker"], "2-lab": ["sugar"], "head": ["outcome"]}
    assert {json.loads(text)["format"] for text in files.values()} == {1}
    assert {path.suffix for path in (one.folder / "model").rglob("*.*")} == {".json", ".safetensors"}
    shutil.copytree(one.folder / "model/parties/2-lab", other.folder / "model/parties/lab", dirs_exist_ok=True)
    with pytest.raises(InputError, match="not lab's part of this model"):
        other.predict(tables)


def test_predictions_replace_no_input_and_need_a_model(tables, compare):
    tables["lab"].to_csv("lab.csv", index=False)
    result = compare(tables)
    with pytest.raises(InputError, match="one of the inputs"):
        result.predict("lab.csv", output="lab.csv")
    with pytest.raises(InputError, match="has no column of clinic and lab"):
        result.predict(pd.DataFrame({"patient": ["1"], "x": [np.pi]}))
    with pytest.raises(InputError, match="no saved model"):
        vertical.predict(".", "lab.csv")


def test_without_a_header_no_column_may_move(tables, compare):
    table = tables["clinic"].merge(tables["lab"])[["outcome", "age", "sugar", "iron"]]
    table.to_csv("all.csv", index=False, header=False)
    table.assign(outcome=None).to_csv("new.csv", index=False, header=False)
    table.drop(columns="outcome").to_csv("moved.csv", index=False, header=False)
    result = compare("all.csv", id=None, header=False, label=1, columns={"a": [2], "b": [3]})
    assert result.predict("new.csv").equals(result.predict("all.csv"))
    with pytest.raises(InputError, match="has 3 columns, and had 4 in training"):
        result.predict("moved.csv")


def test_an_empty_row_keeps_its_place_and_the_others_their_patients(tables, compare):
    table = tables["clinic"].merge(tables["lab"])
    result = compare(table, id=None)
    new = table[100:105].astype({"smoker": object})
    whole = result.predict(new)
    new.loc[101] = None
    new.to_csv("gap.csv", index=False)
    for frame in (result.predict(new), result.predict("gap.csv").set_axis(new.index)):
        assert frame["probability_yes"].drop(101).equals(whole["probability_yes"].drop(101))
        assert frame["prediction"].isna().tolist() == [False, True, False, False, False]
        assert frame.loc[102, ["row", "patient"]].tolist() == [3, "0102"]


def test_what_training_never_saw_is_noted_or_refused(tables, compare):
    result = compare(tables)
    lab = tables["lab"]
    (note,) = result.predict(tables | {"clinic": tables["clinic"].assign(ward="new")}).attrs["notes"]
    assert note.startswith('Column "ward" has a value that training never saw')
    with pytest.raises(InputError, match=r'No ID is in more than one table: .* lab has "P0000"'):
        result.predict(tables | {"lab": lab.assign(patient="P" + lab["patient"])})
    with pytest.raises(InputError, match="scales may differ"):
        result.predict(tables | {"lab": lab.assign(sugar=lab["sugar"].astype(str) + "%")})


def test_another_unit_or_an_empty_column_stops_a_prediction(tables, compare):
    result = compare(tables)
    converted = tables | {"lab": tables["lab"].assign(sugar=tables["lab"]["sugar"] * 18)}
    with pytest.raises(InputError, match='In lab, column "sugar" seems to be in other units'):
        result.predict(converted)
    with pytest.raises(InputError, match='In clinic, column "age" is empty'):
        result.predict(tables | {"clinic": tables["clinic"].assign(age=np.nan)})
    (note,) = result.predict(converted, ignore_checks=True).attrs["notes"]
    assert "other units" in note


def test_a_joined_table_may_have_a_party_s_name(tables, compare):
    result = compare(tables)
    assert result.predict({"lab": tables["clinic"].merge(tables["lab"])}).equals(result.predict(tables))
