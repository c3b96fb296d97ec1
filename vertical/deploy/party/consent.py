"""Showing the server's plan to a party's user, and asking before anything computed from the table is sent."""

import sys
from dataclasses import dataclass

from rich.console import Console

from ....shared.errors import InputError
from ....shared.progress import ProgressDisplay
from ....shared.training.isolation import paused
from ...privacy.audit import KNOWN_ROWS
from ..plan import TrainingPlan
from ..spec import VerticalJoinSpec

_MAX_COLUMNS_SHOWN = 20
# The estimate varies with the sample of rows, so a rise of up to this much in R² is no reason to ask again.
_ESTIMATE_TOLERANCE = 0.1
_DROP_CURE = "To leave columns out, join again with --drop."
_LIMIT_CURE = "Leave it out with --drop, or ask the server for a lower --embedding and fewer --epochs."
_CANNOT_ASK = (
    "join asks before it sends anything computed from your table, and there is no terminal to ask in. Add --yes to "
    "agree to the server's plan, or --max-rebuild R2 to agree unless the server could rebuild a column better than "
    "that. In Python, pass yes=True or max_rebuild."
)


@dataclass(frozen=True)
class Disclosure:
    """What a plan would give away: the embeddings of `rows` rows, and each column at the R² in `rebuild`."""

    plan: TrainingPlan
    rows: int
    rebuild: dict[str, float]

    def exceeds(self, agreed: "Disclosure") -> bool:
        """Return whether this gives away more than what the user has agreed to."""
        return (
            self.plan.settings.embedding > agreed.plan.settings.embedding
            or self.plan.total_epochs > agreed.plan.total_epochs
            or (agreed.plan.protected and not self.plan.protected)
            or not self.rebuild.keys() <= agreed.rebuild.keys()
            or any(r2 > agreed.rebuild[column] + _ESTIMATE_TOLERANCE for column, r2 in self.rebuild.items())
        )


def require_way_to_consent(spec: VerticalJoinSpec) -> None:
    """Raise unless the options give consent or there is a user to ask."""
    if not (_has_agreed_in_advance(spec) or _is_terminal() or Console().is_jupyter):
        raise InputError(_CANNOT_ASK)


def ask_to_train(disclosure: Disclosure, server_ids: int, spec: VerticalJoinSpec) -> None:
    """Show the plan before any IDs are matched, and raise unless the user agrees to it."""
    _say(
        f"The server asks to match its {server_ids:,} IDs with yours, privately. It learns how many IDs you have, and "
        "which of its own are among them."
    )
    _show_plan(disclosure, "each matched row")
    _check_limit_applies(disclosure.plan, spec)
    check_rebuild_limit(disclosure.rebuild, spec, _LIMIT_CURE)
    _ask(spec, "Match the IDs and send the embeddings?", f"No ID was matched and no embedding was sent. {_DROP_CURE}")


def confirm_after_matching(disclosure: Disclosure, agreed: Disclosure, spec: VerticalJoinSpec) -> None:
    """Show the plan as it is for the matched rows, and ask again if it gives away more than was agreed."""
    if disclosure != agreed:
        _show_plan(disclosure, f"each of the {disclosure.rows:,} matched rows")
    _check_limit_applies(disclosure.plan, spec)
    check_rebuild_limit(disclosure.rebuild, spec, _LIMIT_CURE)
    if disclosure.exceeds(agreed):
        _ask(spec, "That is more than you agreed to. Send the embeddings?", f"No embedding was sent. {_DROP_CURE}")


def ask_to_predict(server_ids: int, rebuild: dict[str, float], spec: VerticalJoinSpec) -> None:
    """Show a request for predictions before any IDs are matched, and raise unless the user agrees to it."""
    _say(
        f"The server wants to predict {server_ids:,} rows. It asks to match their IDs with yours, privately, and for "
        "the embedding of each that you have. In training, it could rebuild your columns at about this R²:"
    )
    _show_rebuild(rebuild)
    _ask(
        spec,
        "Match the IDs and send the embeddings?",
        "No row to predict was matched or sent. To answer for fewer patients, join again with their rows as --predict.",
    )


def check_rebuild_limit(rebuild: dict[str, float], spec: VerticalJoinSpec, cure: str) -> None:
    """Raise if any column could be rebuilt better than --max-rebuild allows."""
    if spec.max_rebuild is None or not rebuild:
        return
    worst = max(rebuild, key=lambda column: rebuild[column])
    if rebuild[worst] > spec.max_rebuild:
        raise InputError(
            f'"{worst}" could be rebuilt at R² {rebuild[worst]:.2f}, above --max-rebuild, so no embedding was sent. '
            + cure
        )


def _check_limit_applies(plan: TrainingPlan, spec: VerticalJoinSpec) -> None:
    """Raise if --max-rebuild alone would agree to a plan for which the estimate is too low."""
    if spec.max_rebuild is not None and not plan.protected and not spec.yes:
        raise InputError(
            "The server's protection is off, so it could rebuild more than the estimate says, and --max-rebuild cannot "
            "hold it to a limit. No embedding was sent. Ask it to leave out --no-protect, or add --yes to agree anyway."
        )


def _show_plan(disclosure: Disclosure, which_rows: str) -> None:
    plan = disclosure.plan
    known_rows = min(KNOWN_ROWS, disclosure.rows // 2)
    _say(
        f"The server asks for {plan.settings.embedding} numbers for {which_rows}, in each of up to "
        f"{plan.total_epochs:,} epochs. If it knows a column for {known_rows} of those rows, it can rebuild it for the "
        "others at about this R² (1 is exactly):"
    )
    _show_rebuild(disclosure.rebuild)
    if not plan.protected:
        _say(
            "Its protection is off: you get its labels, and it knows your encoder's first weights, which tells it more."
        )


def _show_rebuild(rebuild: dict[str, float]) -> None:
    worst_first = sorted(rebuild, key=lambda column: -rebuild[column])
    for column in worst_first[:_MAX_COLUMNS_SHOWN]:
        _say(f"  {rebuild[column]:.2f}  {column}")
    if len(rebuild) > _MAX_COLUMNS_SHOWN:
        _say(f"  and {len(rebuild) - _MAX_COLUMNS_SHOWN} more columns, at a lower R².")


def _ask(spec: VerticalJoinSpec, question: str, refusal: str) -> None:
    """Raise with `refusal` unless the user says yes, or has done so through the options."""
    if _has_agreed_in_advance(spec):
        return
    with paused():
        answer = _read_answer(f"{question} [y/N] ")
    if answer.strip().lower() not in ("y", "yes"):
        raise InputError(refusal)


def _read_answer(prompt: str) -> str:
    if not Console().is_jupyter:
        # input() would write the prompt to stdout, which is kept for the result.
        _say(prompt)
        return sys.stdin.readline()
    try:
        return input(prompt)
    except (EOFError, NotImplementedError):
        # A notebook that is run by a script has no one to ask.
        raise InputError(_CANNOT_ASK) from None


def _has_agreed_in_advance(spec: VerticalJoinSpec) -> bool:
    return spec.yes or spec.max_rebuild is not None


def _is_terminal() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _say(line: str) -> None:
    """Show a line even under --no-progress."""
    ProgressDisplay(True).say(line)
