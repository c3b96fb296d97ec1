"""A site's answers to the server's tasks: describe and check its data, train, score, save the model, or stop."""

from collections.abc import Callable
from pathlib import Path

from ...datasets.loading import holds_tables
from ...datasets.sites.site_data import SiteData
from ...datasets.tables.words import column_key
from ...shared.cache import Cache
from ...shared.errors import FlkitError, InputError, describe, printable
from ...shared.options import expanded
from ...shared.parallel.devices import InsufficientMemoryError, is_out_of_memory
from ...shared.storage.run_folder import Json
from ..engines.messages import Payload
from ..regression.families import family_of
from . import site_checks
from .regression.site_run import RegressionSiteRun
from .site_code import OptionMismatchError, ServerCode, SiteCode
from .site_run import SiteRun
from .spec import READING, JoinSpec

# For these options a site's columns add to the server's.
_COLUMN_LISTS = ("drop", "categorical")


class Site:
    """Turns each of the server's tasks into a reply.

    Attributes:
        outcome: None while there is more to do. Then the site's finished run folder, or the error that ended its work.
    """

    def __init__(self, spec: JoinSpec, say: Callable[[str], None]) -> None:
        self.outcome: Path | FlkitError | None = None
        self._spec = spec
        self._say = say
        self._code = SiteCode(spec)
        self._cache = Cache()
        self._run: SiteRun | RegressionSiteRun | None = None
        self._refusal: InputError | None = None
        # A bad file is refused before the server is waited for, unless only the server can say which label it has.
        if spec.label or not holds_tables(expanded(str(spec.dataset))):
            self._read_data({})

    def close(self) -> None:
        """Unlock the site's run folder."""
        if self._run:
            self._run.close()
        self._run = None

    def compare_alone(self) -> None:
        """Once the run has finished, compare its model with one that is trained on this site's rows alone."""
        if self._run and isinstance(self.outcome, Path):
            self._say("The shared model is saved. Training on this site's rows alone, to compare the two.")
            self._run.compare_alone()

    def respond(self, task: bytes) -> bytes:
        """Return the reply to a task. An error becomes the `outcome`, and the server learns only its kind."""
        try:
            return self._respond(Payload.from_bytes(task)).to_bytes()
        except Exception as error:
            self.outcome = _as_flkit_error(error)
            return Payload.of_failure(_reason_for_server(error)).to_bytes()

    def _respond(self, task: Payload) -> Payload:
        kind = task.header["kind"]
        if kind == "stop":
            self.outcome = self._refusal or FlkitError("The server ended the run, and its own screen says why.")
            return Payload({})
        if kind == "describe":
            self._code.check(ServerCode(**task.header["code"]))
            description = self._read_data(task.header["reading"]).describe()
            return Payload({"site": description.model_dump(mode="json")})
        if kind in (site_checks.SUMS, site_checks.VERDICT):
            return self._check(task)
        run = self._run_for(task.header["setup"])
        if kind == "prepare":
            return Payload({})
        if kind == "finish":
            self.outcome = run.save(task)
            return Payload({})
        reply = run.answer(task)
        if failure := reply.failure(task.header["client"]):
            self._say(f"A task failed. {failure.reason}")
        elif kind == "train":
            self._say(f"Trained in round {printable(task.header['round'])}.")
        return reply

    def _check(self, task: Payload) -> Payload:
        """Do one step of the checks of the sites' tables."""
        check = self._read_data(task.header["reading"]).check(self._spec.name, task.header["data"])
        if task.header["kind"] == site_checks.SUMS:
            return Payload({}, {"sums": check.sums()})
        reply, self._refusal = site_checks.verdict(check, task, ignore_checks=self._spec.ignore_checks)
        return reply

    def _run_for(self, setup: Json) -> SiteRun | RegressionSiteRun:
        """Return the run that a task belongs to. It is set up once, unless the server begins another."""
        if self._run is None or self._run.token != setup["token"]:
            self.close()
            self._code.check(ServerCode.in_setup(setup))
            site_data = self._read_data(setup["reading"])
            own = site_data.describe()
            # A run that was begun before headers were hashed has only the first fingerprint.
            has_same_header = setup.get("header_fingerprint") in (None, own.header_fingerprint)
            if own.fingerprint != setup["fingerprint"] or not has_same_header:
                raise OptionMismatchError(
                    f"{self._spec.dataset} has changed since this run began. Join with the data as it was, or have the "
                    "server start another run with a new --out.",
                    "Its data has changed since the run began.",
                )
            if family_of(setup["details"]["spec"]["model"]):
                self._run = RegressionSiteRun(self._spec, site_data, setup)
            else:
                self._run = SiteRun(self._spec, self._code, site_data, setup)
        return self._run

    def _read_data(self, servers_options: Json) -> SiteData:
        """Read the site's data, with the server's options for whatever the site has not set itself."""
        own_label = self._spec.label
        servers_label = servers_options.get("label")
        if own_label and servers_label and column_key(own_label) != column_key(servers_label):
            raise OptionMismatchError(
                f'The server predicts "{printable(servers_label)}", but this site has --label "{own_label}". '
                "Leave out --label, and rename the column if it holds the same thing.",
                "It names another --label than the server's.",
            )
        options = {}
        for name in READING:
            if name in _COLUMN_LISTS:
                options[name] = [*servers_options.get(name, []), *getattr(self._spec, name)]
            elif name in servers_options and name not in self._spec.model_fields_set:
                options[name] = servers_options[name]
        spec = self._spec.model_copy(update=options)
        return self._cache(repr([getattr(spec, name) for name in READING]), lambda: SiteData.load(spec))


def _as_flkit_error(error: Exception) -> FlkitError:
    if isinstance(error, OptionMismatchError):  # That class is not among flkit's public errors.
        return InputError(*error.args)
    if isinstance(error, FlkitError):
        return error
    if is_out_of_memory(error):
        return InsufficientMemoryError.caused_by(error)
    return FlkitError(f"A task from the server could not be done. {describe(error)}")


def _reason_for_server(error: Exception) -> str:
    """Say why a site ends, without the error's own message, which may quote the site's data."""
    if isinstance(error, OptionMismatchError):
        return error.reason_for_server
    if isinstance(_as_flkit_error(error), InsufficientMemoryError):
        return "It ran out of memory, and has left the run. A smaller --batch-size or --model may fit."
    return "It could not go on, and its own screen says why."
