"""The checks of the sites' tables in a real federation, which take two exchanges before round 1.

In the first the server adds up the sites' sums. In the second each site checks itself against the total, and tells
the server only the kind of each problem and its column.
"""

from collections.abc import Callable, Iterator

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ...datasets.checks.sites import CheckSums, SiteCheck, add_up
from ...shared.data_problems import KINDS, DataProblem, require_no_problems
from ...shared.errors import InputError, printable
from ...shared.storage.run_folder import Json, notify
from ..engines.messages import Payload

SUMS = "check sums"
VERDICT = "check"

# Sends a task to every site, and returns each one's reply by name once all have answered.
AskAll = Callable[[Payload], dict[str, Payload]]


def check_remote_sites(ask_all: AskAll, reading: Json, data: Json, *, ignore_checks: bool) -> list[DataProblem]:
    """Have the sites check their tables. Raise for a grave problem that no one has accepted, and return all."""
    header = {"reading": reading, "data": data}
    pooled = add_up(_valid_sums(ask_all(Payload(header | {"kind": SUMS}))))
    verdicts = ask_all(Payload(header | {"kind": VERDICT, "ignore_checks": ignore_checks}, {"sums": pooled}))
    problems = {site: _valid_problems(site, reply) for site, reply in verdicts.items()}
    refusing = [site for site, reply in verdicts.items() if not reply.header.get("accepted")]
    require_no_problems((problem for site in refusing for problem in problems[site]), ignore_checks=ignore_checks)
    return [problem for own in problems.values() for problem in own]


def verdict(check: SiteCheck, task: Payload, *, ignore_checks: bool) -> tuple[Payload, InputError | None]:
    """Check a site against the sums in `task`. Return its reply, and its error if it may not go on."""
    problems = check.problems(task.arrays["sums"])
    refusal = None
    try:
        for warning in require_no_problems(problems, ignore_checks=ignore_checks or task.header["ignore_checks"]):
            notify(f"Warning: {warning}")
    except InputError as error:
        refusal = error
    found = [[problem.kind, problem.column] for problem in problems]
    return Payload({"problems": found, "accepted": refusal is None}), refusal


def _valid_sums(replies: dict[str, Payload]) -> Iterator[CheckSums]:
    """Yield each site's sums, which must be finite and have the same shapes as the first one's."""
    shapes = None
    for site, reply in replies.items():
        sums = reply.arrays.get("sums", {})
        own_shapes = {name: np.shape(part) for name, part in sums.items()}
        shapes = shapes or own_shapes
        are_numbers = all(isinstance(part, np.ndarray) and np.isfinite(part).all() for part in sums.values())
        if not sums or own_shapes != shapes or not are_numbers:
            raise senseless_reply(site)
        yield sums


def _valid_problems(site: str, reply: Payload) -> list[DataProblem]:
    try:
        found = TypeAdapter(list[tuple[str, str]]).validate_python(reply.header.get("problems"))
    except ValidationError:
        raise senseless_reply(site) from None
    if any(kind not in KINDS for kind, _ in found):
        raise senseless_reply(site)
    return [DataProblem(kind, printable(column), source=site) for kind, column in found]


def senseless_reply(site: str) -> InputError:
    """Return the error for a site whose account of its data cannot be used."""
    return InputError(
        f"Site {site} described its data in a way that makes no sense. Give all sites this version of flkit."
    )
