"""What the checks stop, what they only mention, and what they let pass."""

import numpy as np
import pandas as pd
import pytest

from flkit.datasets.checks.categories import look_alike
from flkit.datasets.checks.new_rows import check_new_rows
from flkit.datasets.checks.sites import EncodedRows, Outcomes, SiteCheck, check_sites
from flkit.datasets.tables.features.encoder import Features


def patients(rows, seed, intercept=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(60, 12, rows).round(),
            "glucose": rng.normal(110, 25, rows).round(),
            "weight": rng.normal(75, 13, rows).round(),
            "fever": rng.normal(37.2, 0.7, rows).round(1),
            "crp": rng.lognormal(1.5, 1.2, rows).round(1),
            "diabetes": (rng.random(rows) < 0.3).astype(float),
            "sex": rng.choice(["female", "male"], rows),
            "smoking": rng.choice(["never", "former", "current"], rows, p=[0.5, 0.3, 0.2]),
        }
    )
    risk = intercept + (frame.age - 60) / 15 + (frame.glucose - 110) / 25
    return frame.assign(ill=(rng.random(rows) < 1 / (1 + np.exp(-risk))).astype(float))


def site_checks(frames):
    features = Features.fit(pd.concat(frames).drop(columns="ill"))
    return [
        SiteCheck(str(number), EncodedRows.of(frame, features), Outcomes([("ill", frame.ill.to_numpy())], {}))
        for number, frame in enumerate(frames)
    ]


def stops(frames):
    return {(found.source, found.kind, found.column) for found in check_sites(site_checks(frames)) if found.stops}


FAULTS = [
    ("units", "glucose", lambda values: (values / 18).round(1)),
    ("units", "weight", lambda values: values * 2.2046),
    ("units", "fever", lambda values: values * 1.8 + 32),
    ("units", "crp", lambda values: values * 1000),
    ("zeros", "glucose", lambda values: values * 0),
    ("codes", "diabetes", lambda values: values + 1),
    ("spelling", "sex", lambda values: values.str[0]),
    ("spelling", "sex", lambda values: values.map({"female": "woman", "male": "herr"})),
]
FAULTS_OF_SITES = [
    ("spelling", "smoking", lambda values: values.replace("never", "no")),
    ("reversed", "ill", lambda values: 1 - values),
]


@pytest.mark.parametrize(("kind", "column", "spoil"), FAULTS + FAULTS_OF_SITES)
@pytest.mark.parametrize("sizes", [(300, 300, 300), (2000, 150, 150), (80, 500, 300, 1000, 200)])
def test_only_the_faulty_site_is_named_however_large_it_is(kind, column, spoil, sizes):
    frames = [patients(rows, seed) for seed, rows in enumerate(sizes)]
    assert not stops(frames)
    frames[0][column] = spoil(frames[0][column])
    assert stops(frames) == {("0", kind, column)}


@pytest.mark.parametrize(("kind", "column", "spoil"), [FAULTS[0], FAULTS[5], FAULTS[6], FAULTS_OF_SITES[1]])
@pytest.mark.parametrize("n_sites", [2, 4])
def test_a_federation_that_is_split_evenly_is_stopped(kind, column, spoil, n_sites):
    frames = [patients(300, seed) for seed in range(n_sites)]
    for frame in frames[::2]:
        frame[column] = spoil(frame[column])
    assert {found[1:] for found in stops(frames)} == {(kind, column)}


def test_a_rare_outcome_that_is_reversed_is_found_from_few_events():
    frames = [patients(rows, seed, intercept=-4.5) for seed, rows in enumerate((400, 2000, 1500))]
    assert not stops(frames)
    frames[0]["ill"] = 1 - frames[0].ill
    assert stops(frames) == {("0", "reversed", "ill")}


@pytest.mark.parametrize(
    "differ",
    [
        lambda frame: frame[frame.sex == "female"],
        lambda frame: frame[frame.age > 72],
        lambda frame: frame[frame.ill == 1],
        lambda frame: frame.assign(age=np.random.default_rng(0).integers(1, 18, len(frame))),
        lambda frame: frame.assign(crp=frame.crp * 8),
        lambda frame: frame.assign(diabetes=0.0),
        lambda frame: frame.assign(glucose=frame.glucose.mask(frame.index % 100 == 0, 9999)),
        lambda frame: frame.assign(ill=np.random.default_rng(0).permutation(frame.ill)),
        lambda frame: frame.head(6),
    ],
)
@pytest.mark.parametrize("n_others", [1, 3])
def test_another_population_is_no_fault(differ, n_others):
    assert not stops([differ(patients(600, 9)), *(patients(400, seed) for seed in range(n_others))])


def test_each_site_may_have_its_own_wards():
    wards = (["north wing", "icu"], ["medical", "surgical"], ["oncology", "day care"])
    assert not stops([patients(200, seed).assign(ward=own * 100) for seed, own in enumerate(wards)])


def test_a_site_with_one_event_sends_nothing_about_that_patient():
    frame = patients(200, 0).assign(ill=0.0)
    sums = [site_checks([frame.assign(ill=1.0 * (frame.index == row))])[0].sums() for row in (3, 4)]
    np.testing.assert_equal(*sums)


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("m", "male", True),
        ("pos", "positive", True),
        ("ex smoker", "ex-smoker", True),
        ("zurich", "zürich", True),
        ("anaemia", "anemia", True),
        ("icu", "intensive care unit", True),
        ("male", "female", False),
        ("stage ii", "stage iii", False),
        ("er+", "er-", False),
        ("<50", ">50", False),
        ("type 1", "type 2", False),
        ("a", "ab", False),
        ("hypertension", "hypotension", False),
    ],
)
def test_which_words_look_alike(first, second, alike):
    assert look_alike(first, second) == look_alike(second, first) == alike


@pytest.fixture(scope="module")
def features():
    return Features.fit(patients(1000, 0).drop(columns="ill"))


def found_in(features, frame, **options):
    return [(found.kind, found.column, found.stops) for found in check_new_rows(features, frame, "new", **options)]


@pytest.mark.parametrize(("kind", "column", "spoil"), [*FAULTS, ("needed", "glucose", lambda values: values * np.nan)])
def test_faulty_new_rows_are_stopped(features, kind, column, spoil):
    new = patients(60, 1)
    assert found_in(features, new.assign(**{column: spoil(new[column])})) == [(kind, column, True)]


def test_one_patient_or_a_subgroup_is_predicted(features):
    new = patients(2000, 1)
    groups = [new[new.age > 80], new[new.glucose > 160], new[new.crp > 50], new[new.sex == "male"]]
    for group in [*groups, *(new.iloc[[row]] for row in range(100))]:
        assert not any(is_stop for *_, is_stop in found_in(features, group))


def test_one_patient_in_other_units_is_stopped_and_one_with_a_gap_is_not(features):
    patient = patients(1, 1)
    assert found_in(features, patient.assign(glucose=6.1)) == [("units", "glucose", True)]
    assert found_in(features, patient.assign(glucose=np.nan)) == [("empty", "glucose", False)]


def test_a_column_that_a_site_lacked_is_not_needed(features):
    new = patients(60, 1).assign(glucose=np.nan)
    assert found_in(features, new, empty_at_a_site=["glucose"]) == [("empty", "glucose", False)]


def test_the_sums_do_not_show_the_outcome_of_the_one_patient_with_a_rare_value():
    frame = patients(300, seed=0)
    frame["diabetes"] = (frame.index == 7).astype(float)
    # Two patients who differ only in that value exchange their outcomes.
    alike = frame.columns.drop("diabetes")
    frame.loc[8, alike] = frame.loc[7, alike]
    sent = []
    for outcomes in ([0.0, 1.0], [1.0, 0.0]):
        frame.loc[[7, 8], "ill"] = outcomes
        sent.append(site_checks([frame, patients(300, seed=1)])[0].sums()["associations"])
    assert sent[0] == pytest.approx(sent[1])
