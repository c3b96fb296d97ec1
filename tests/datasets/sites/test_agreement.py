import numpy as np
import pandas as pd
import pytest

from flkit.datasets import DataSpec
from flkit.datasets.input_statistics import InputStatistics
from flkit.datasets.scaling import choose_scaling
from flkit.datasets.sites.agreement import agree
from flkit.datasets.sites.site_data import SiteData
from flkit.shared.errors import InputError


def table(labels=("cat", "dog"), **columns):
    rng = np.random.default_rng(len(labels))
    frame = pd.DataFrame({"age": rng.normal(40, 9, 60), "y": np.resize(labels, 60)} | columns)
    frame.to_csv("site.csv", index=False)
    return SiteData.load(DataSpec.build({"dataset": "site.csv", "label": "y"}))


def arrays(labels=(0, 1), scale=255.0, shape=(4, 4)):
    x = np.random.default_rng(len(labels)).random((60, *shape)) * scale
    y = np.resize(labels, 60)
    np.savez("site.npz", x_train=x[:50], y_train=y[:50], x_test=x[50:], y_test=y[50:])
    return SiteData.load(DataSpec.build({"dataset": "site.npz"}))


def agreed(*sites, classes=()):
    return agree({name: site.describe() for name, site in zip("abc", sites, strict=False)}, list(classes))


def test_sites_may_lack_classes_and_still_code_them_alike():
    sites = table(["Dog"]), table(["cat", "dog", "eel"]), table(["eel", "cat"])
    about, counts = agreed(*sites)
    assert about["classes"] == ["cat", "dog", "eel"]
    assert [sorted(set(site.agreed(about)[1])) for site in sites] == [[1], [0, 1, 2], [0, 2]]
    assert counts.sum(axis=1).tolist() == [[0, 60, 0], [20, 20, 20], [30, 0, 30]]
    assert agreed(arrays([0, 1]), arrays([7, 10, 2]))[0]["classes"] == ["0", "1", "2", "7", "10"]
    assert agreed(table(), table(["cat", "eel"]), classes=["eel", "dog", "cat"])[1][0].sum(axis=0).tolist() == [
        0,
        30,
        30,
    ]


def test_features_are_scaled_as_their_pooled_training_rows_would_be():
    sites = arrays(shape=(3,)), arrays([0, 1, 2], scale=9, shape=(3,))
    pooled = np.concatenate([site.data.x[site.data.rows["train"]] for site in sites])
    scaling = choose_scaling(InputStatistics.model_validate(agreed(*sites)[0]["statistics"]))
    np.testing.assert_allclose([scaling.offset, scaling.scale], [pooled.mean(axis=0), pooled.std(axis=0)], rtol=1e-5)


@pytest.mark.parametrize(
    ("usual", "odd", "message"),
    [
        (table, lambda: table(["cat", "dogs"]), 'Site b has the class "dogs", and site a does not'),
        (table, lambda: table(weight=np.arange(60) % 7), 'Site b has the column "weight", and site a has no column'),
        (table, lambda: table(age=np.resize(["old", "young"], 60)), "categories at site b"),
        (table, lambda: table(age=[f"{n}%" for n in range(60)]), "with % in site b"),
        (table, arrays, "Site b has images of 1 × 4 × 4, and site a has a table"),
        (arrays, lambda: arrays([1, 2]), "Site b numbers its classes from 1"),
        (arrays, lambda: arrays(scale=1), "images of site b reach"),
    ],
)
def test_a_mismatch_names_the_site(usual, odd, message):
    with pytest.raises(InputError, match=message):
        agreed(usual(), odd(), usual())


def test_a_site_keeps_a_patient_in_one_split_and_tells_no_id():
    patients = np.array([f"secret {n // 6}" for n in range(60)])
    site = table(patient=patients, copy=np.resize([0, 1], 60))
    assert sum(len(set(patients[rows])) for rows in site.data.rows.values()) == 10
    assert "secret" not in site.describe().model_dump_json()
    assert agreed(site, site)[0]["table"]["giveaways"] == {"copy": 1}


def test_a_site_tells_no_rare_category_and_no_lone_number():
    site = table(
        name=[f"patient {n}" for n in range(60)], ward=["common"] * 58 + ["rare"] * 2, lab=[7777] * 3 + [None] * 57
    )
    told = site.describe().model_dump_json()
    assert "common" in told
    assert not any(secret in told for secret in ("patient", "rare", "7777"))


def test_a_site_tells_neither_many_small_categories_nor_the_shape_of_a_few_numbers():
    rng = np.random.default_rng(0)
    doctors = np.repeat([f"Dr {a}{b}" for a in "abcde" for b in "fghijk"], 20)
    lab = np.where(np.arange(600) < 20, rng.exponential(size=600), np.nan)
    pd.DataFrame({"seen_by": doctors, "lab": lab, "y": [0, 1] * 300}).to_csv("site.csv", index=False)
    columns = SiteData.load(DataSpec.build({"dataset": "site.csv", "label": "y"})).describe().columns
    assert columns["seen_by"].counts == {}
    assert (columns["lab"].plain.m3, columns["lab"].plain.kurtosis) == (0, pytest.approx(3))


def test_a_value_too_rare_to_tell_does_not_make_its_column_constant():
    about, _ = agreed(*(table(smokes=["no"] * 56 + ["yes"] * 4) for _ in range(2)))
    assert about["table"]["features"]["dropped"] == {}
