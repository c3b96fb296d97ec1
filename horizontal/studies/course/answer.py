"""The answer to one of the course study's questions."""

from dataclasses import dataclass, field

import pandas as pd

from ....shared.reporting.report import Section


@dataclass(frozen=True)
class CourseAnswer:
    """A question, a few sentences that answer it from the numbers, and the sections with those numbers."""

    question: str
    text: str = "The study has too few finished runs of the kinds that this needs."
    evidence: list[Section] = field(default_factory=list)


def evidence_section(title: str, table: pd.DataFrame, text: str = "") -> Section:
    """Return a subsection with one table of an answer's evidence."""
    return Section(title, text, table=table if len(table) else None, level=2)
