"""Formulas against numbers worked out by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

from flkit.horizontal.availability.remedies import logit_offsets
from flkit.horizontal.reporting import diagnostics
from flkit.horizontal.studies.course import traffic
from flkit.horizontal.studies.failures import effects


def test_a_logit_offset_is_the_log_of_the_client_s_share_of_that_class():
    assert np.exp(logit_offsets(np.array([[10, 30, 0], [30, 30, 5]]), 0)) == pytest.approx([0.25, 0.5, 0])


def test_cover_counts_the_rows_that_the_others_can_match():
    assert effects.coverage(SimpleNamespace(counts=np.array([[10, 10, 20], [15, 2, 0], [15, 2, 0]]))) == 14 / 40


@pytest.mark.parametrize(("test", "verdict"), [(0.72, "a good guide"), (0.65, "optimistic"), (0.9, "pessimistic")])
def test_validation_is_judged_by_what_sampling_explains(test, verdict):
    scores = {"validation": {"accuracy": 0.8}, "test": {"accuracy": test}}
    said = diagnostics._comment_on_validation(
        SimpleNamespace(summary=scores, data={"rows": {"validation": 100, "test": 300}})
    )
    assert said.endswith(f"validation was {verdict}.")
    assert ("up to 0.093" in said) == (test == 0.72)  # 1.96 √(0.16/100 + 0.2016/300)


def test_bytes_to_a_target_add_up_to_the_first_round_that_reaches_it():
    def seed(*scores):
        history = [{"bytes_up": 1000, "bytes_down": 2000, "validation_accuracy": s} for s in scores]
        return {"status": "finished", "history": history}

    seeds = [seed(0.5, 0.8, 0.7, 0.9), seed(0.5, 0.6, 0.7, 0.9), seed(0.1)]
    assert traffic._bytes_to_reach(SimpleNamespace(run_summary=lambda row: row), seeds, 0.8) == "9.0 kB (2 of 3)"
