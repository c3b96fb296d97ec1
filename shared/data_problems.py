"""What the checks of a table can find, how that is worded, and which of it stops a command."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from .errors import InputError

IGNORE_CHECKS_HELP = "Go on with a warning where a check finds other units, spellings or codes, or an empty column."
_MOST_LISTED = 8
_EMPTY_IN_TRAINING = "A network keeps those rows; an exact model drops them, unless --missing is indicator."


class _Wording(NamedTuple):
    claim: str
    advice: str
    stops: bool


KINDS = {
    "units": _Wording("seems to be in other units than {elsewhere}", "Convert it.", True),
    "size": _Wording("is far larger or smaller than {elsewhere}", "Check that the unit is the same.", False),
    "zeros": _Wording("seems to have 0 for a missing value", "Leave those cells empty.", True),
    "codes": _Wording("seems to use other codes than {elsewhere}", "Code it alike.", True),
    "spelling": _Wording("seems to spell its categories differently than {elsewhere}", "Spell them alike.", True),
    "categories": _Wording("has other categories than {elsewhere}", "Check that none is a second spelling.", False),
    "reversed": _Wording("seems to be coded the other way round", "Code it alike.", True),
    "frequency": _Wording("mostly has the value that is rare {elsewhere}", "Check that it is coded alike.", False),
    "empty": _Wording("is empty or nearly so", "The model treats its values as missing there.", False),
    "needed": _Wording("is empty, and the model needs it", "Fill it in, or train again with --drop for it.", True),
}


@dataclass(frozen=True)
class DataProblem:
    """Something that looks wrong in one column.

    Attributes:
        kind: A key of `KINDS`.
        column: The column's name.
        evidence: The figures that show it. A real site keeps them to itself.
        source: The site that has the column, or the table of new rows.
        in_training: Whether `source` is a site that was compared with the others, and not rows to predict on.
    """

    kind: str
    column: str
    evidence: str = ""
    source: str = ""
    in_training: bool = True

    @property
    def stops(self) -> bool:
        """Whether the command must not go on unless the user says so."""
        return KINDS[self.kind].stops


def require_no_problems(problems: Iterable[DataProblem], *, ignore_checks: bool) -> list[str]:
    """Raise an `InputError` for the problems that stop a command, unless they are ignored. Return the warnings."""
    problems = list(problems)
    stopping = problem_sentences(problem for problem in problems if problem.stops)
    if stopping and not ignore_checks:
        lines = stopping[:_MOST_LISTED]
        if len(stopping) > _MOST_LISTED:
            lines.append(f"The checks found {len(stopping) - _MOST_LISTED:,} more such problems.")
        raise InputError("\n".join([*lines, "If you have looked and the data is right, pass --ignore-checks."]))
    return problem_sentences(problems)


def empty_columns_record(problems: Iterable[DataProblem]) -> dict[str, list[str]]:
    """Return the entry of a run's `data` record that lists the columns which a prediction can do without."""
    columns = sorted({problem.column for problem in problems if problem.kind == "empty"})
    return {"empty_at_a_site": columns} if columns else {}


def problem_sentences(problems: Iterable[DataProblem]) -> list[str]:
    """Describe the problems, the gravest first. Sites that have the same problem in one column share a sentence."""

    def topic(problem: DataProblem) -> tuple[bool, str, str]:
        return not problem.stops, problem.kind, problem.column

    return [_sentence(list(alike)) for _, alike in groupby(sorted(problems, key=topic), topic)]


def _sentence(alike: list[DataProblem]) -> str:
    first = alike[0]
    sources = ", ".join(problem.source for problem in alike[:_MOST_LISTED])
    if len(alike) > _MOST_LISTED:
        sources += f" and {len(alike) - _MOST_LISTED:,} more"
    if first.in_training:
        place = f"At site {sources}" if len(alike) == 1 else f"At sites {sources}"
        elsewhere = "elsewhere"
    else:
        place = f"In {sources}"
        elsewhere = "in training"
    wording = KINDS[first.kind]
    evidence = ""
    if first.evidence:
        evidence = f": {first.evidence}" if len(alike) == 1 else f": at {first.source}, {first.evidence}"
    advice = _EMPTY_IN_TRAINING if first.kind == "empty" and first.in_training else wording.advice
    return f'{place}, column "{first.column}" {wording.claim.format(elsewhere=elsewhere)}{evidence}. {advice}'
