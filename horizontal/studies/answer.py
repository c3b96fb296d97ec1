"""The answer to one of the course's questions: a few sentences from the numbers, and their evidence."""

from dataclasses import dataclass, field

import pandas as pd

from ...shared.reporting.report import Section


@dataclass(frozen=True)
class Answer:
    question: str
    text: str = "The study has too few finished runs of the kinds that this needs."
    evidence: list[Section] = field(default_factory=list)


def evidence_of(title: str, table: pd.DataFrame, text: str = "") -> Section:
    return Section(title, text, table=table if len(table) else None, level=2)
