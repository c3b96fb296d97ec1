"""`serve`: agree with the sites on their data, run the round loop over them, and give each the model."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from ...datasets.sites.agreement import agree
from ...datasets.sites.site_data import SiteDescription
from ...shared.arrays import ArrayTree
from ...shared.data_problems import DataProblem, empty_columns_record, problem_sentences
from ...shared.errors import FlkitError, InputError
from ...shared.progress import ProgressDisplay
from ...shared.storage.run_folder import MANIFEST, RUNS, SUMMARY, Json, RunFolder, folder_name
from ...shared.tasks.registry import recorded_task
from ...shared.tls.credentials import Credentials
from ...shared.tls.names import SERVER, Address
from ..availability.observer import Observer
from ..engines import Work
from ..engines.messages import Payload
from ..engines.remote import RemoteFederation
from ..exact.result import open_run
from ..identity import UserCode, chosen_options
from ..models import loading as models
from ..models.architectures import BY_DATA, TABULAR
from ..models.tabular_training import TRAINING_OPTIONS
from ..records.checkpoints import restore_checkpoint
from ..records.stored_run import MODEL
from ..regression.families import family_of
from ..result import Run
from ..runner import run_experiment
from ..strategies.base import Strategy
from ..strategies.loading import build_own, client_half_of, find_strategy
from ..strategies.registry import BUILT_IN
from .regression.served import serve_regression
from .remote_sites import RemoteSites
from .reply_checks import ReplyCheck, max_reply_bytes
from .served import Served, agreed_problems, in_client_order
from .site_checks import check_remote_sites, senseless_reply
from .site_code import ServerCode, without_folders
from .spec import READING, ServeSpec
from .transport.server import listening

# Lists the clients that have confirmed that they have the final model.
_DELIVERED = "delivered.json"
# These keys of a round's record tell of one site, so the other sites do not get them.
_NOT_FOR_SITES = ("failures", "missing_by_class")


def serve(spec: ServeSpec) -> Run:
    """Run or resume a real federation as its server, and return the finished run."""
    spec = in_client_order(spec)
    credentials = Credentials.load(spec.certs, SERVER)
    say = ProgressDisplay(spec.progress).say
    sites = RemoteSites(spec.sites, spec.deadline, say)
    served_run = _ServedRun(spec, sites, say)
    with listening(sites.mailboxes, Address.parse(spec.listen), credentials):
        folder = served_run.run()
    return open_run(folder, spec.model if callable(spec.model) else None)


class _ServedRun:
    """Takes the sites through a run: enrolment, the rounds, and the delivery of the model."""

    def __init__(self, spec: ServeSpec, sites: RemoteSites, say: Callable[[str], None]) -> None:
        self._spec = spec
        self._sites = sites
        self._say = say
        user_code, self._code = _identify_code(spec)
        self._default_label = _default_label(spec, user_code)
        self._has_trained = False

    def run(self) -> Path:
        """Do whatever is left of the run, and return its folder."""
        out = self._spec.out or self._unfinished_default_folder()
        stored_agreement = self._stored_agreement(out) if out else None
        self._say(f"Listening on {self._spec.listen}.")
        try:
            if out and stored_agreement:
                agreement = stored_agreement
            else:
                out, agreement = self._begin(out)
            folder = RunFolder(out)
            run_rounds = self._run_regression if family_of(self._spec.model) else self._run_network
            final_arrays = run_rounds(self._spec.model_copy(update={"out": out}), agreement, folder)
        except FlkitError as error:
            # Where only this command does not fit the stored run, the sites can wait for the right one.
            if not (stored_agreement and isinstance(error, InputError)):
                self._stop_sites()
            raise
        self._deliver(folder, final_arrays, agreed_problems(agreement))
        return folder.path

    def _run_network(self, spec: ServeSpec, agreement: Json, folder: RunFolder) -> list[ArrayTree]:
        """Do the rounds that the folder lacks. Return each site's weights and state, for its last task."""
        served = Served.of(spec, agreement)
        self._sites.setups = [setup | {"details": without_folders(setup["details"])} for setup in served.setups()]
        self._sites.max_reply_bytes = max_reply_bytes(served)
        run_experiment(served, "", engine=lambda experiment, plan, work: self._train(served, folder, work))
        restore_checkpoint(folder, served.clients)
        weights = {name: array for name, array in folder.read_arrays(MODEL).items() if name in served.initial_weights}
        return [{"weights": weights, "state": client.state} for client in served.clients]

    def _run_regression(self, spec: ServeSpec, agreement: Json, folder: RunFolder) -> list[ArrayTree]:
        """Do as `_run_network` does, for an exact model."""
        self._has_trained = not folder.summary()
        serve_regression(spec, agreement, self._sites)
        return [{"weights": folder.read_arrays(MODEL)}] * len(self._sites.names)

    def _unfinished_default_folder(self) -> Path | None:
        """Find a run of these options to resume. A finished one is not taken, as the sites may have new data."""
        for manifest in sorted(RUNS.glob(f"{self._default_label}-*/{MANIFEST}")):
            if (manifest.parent / SUMMARY).exists():
                continue
            agreement = RunFolder(manifest.parent).manifest(Run.kind).get("agreement", {})
            given = agreement.get("given_options")  # A run from before tables had defaults of their own has none.
            if given is None or given == _given_options(self._spec, agreement["data"]):
                return manifest.parent
        return None

    def _stored_agreement(self, out: Path) -> Json | None:
        """Return what the sites agreed on, if the folder holds a run."""
        folder = RunFolder(out)
        with folder.locked():
            if not folder.has(MANIFEST):
                return None
            agreement: Json = folder.manifest(Run.kind).get("agreement", {})
        if agreement.get("sites") != self._spec.sites:
            raise InputError(f"{out} holds another run, not one of these sites. Choose another --out.")
        return agreement

    def _begin(self, out: Path | None) -> tuple[Path, Json]:
        """Enrol the sites, and return the run's folder and the agreement. The same data may have a folder already."""
        agreement = self._enrol()
        out = out or RUNS / _default_name(self._default_label, agreement)
        agreement = self._stored_agreement(out) or agreement
        RunFolder(out).remove(_DELIVERED)
        return out, agreement

    def _enrol(self) -> Json:
        """Check that the sites' data fits together, and return the agreement on it."""
        reading = {name: getattr(self._spec, name) for name in READING if name in self._spec.model_fields_set}
        descriptions = self._descriptions(reading)
        data, counts = agree(descriptions, self._spec.classes)
        self._say(f"The sites agree on {recorded_task(data).description} and inputs of shape {tuple(data['shape'])}.")
        problems = []
        if "table" in data:
            problems = check_remote_sites(self._sites.ask_all, reading, data, ignore_checks=self._spec.ignore_checks)
        return {
            "token": secrets.token_hex(8),
            "sites": self._sites.names,
            "reading": reading,
            "fingerprints": [site.fingerprint for site in descriptions.values()],
            "header_fingerprints": [site.header_fingerprint for site in descriptions.values()],
            "given_options": _given_options(self._spec, data),
            "counts": counts.tolist(),
            "data": data | empty_columns_record(problems),
            "problems": [asdict(problem) for problem in problems],
        }

    def _descriptions(self, reading: Json) -> dict[str, SiteDescription]:
        """Wait until every site has the server's code and has described its data. Return the descriptions by name."""
        descriptions = {}
        task = Payload({"kind": "describe", "reading": reading, "code": asdict(self._code)})
        for site, reply in self._sites.ask_all(task).items():
            try:
                descriptions[site] = SiteDescription.model_validate(reply.header.get("site"))
            except ValidationError:
                raise senseless_reply(site) from None
        return descriptions

    def _train(self, served: Served, folder: RunFolder, work: Work) -> None:
        """Be the run's engine: do its `work` over the real sites."""
        sites = self._sites
        quorum = served.attendance.quorum
        self._has_trained = True
        folder.remove(_DELIVERED)

        def present(round_: int) -> list[int]:
            scheduled = served.attendance(round_)
            return sites.wait_for(scheduled, at_least=min(quorum, len(scheduled)))

        # After a restart the sites need a moment to reconnect, and none should miss a round for that.
        # Neither should one that came back with the wrong code or data, if it is put right in time.
        sites.ask_all(Payload({"kind": "prepare"}), at_least=quorum, patience=self._spec.deadline)
        check = ReplyCheck(served, np.array(served.agreement["counts"]))
        federation = RemoteFederation(
            served.clients, present, sites.exchange, served.task.n_counted_classes, check, sites.names
        )
        observer = Observer(federation, len(sites.names), lambda: sites.wait_for(sites.everyone, at_least=1))
        work(federation, observer, None)

    def _stop_sites(self) -> None:
        """Tell the sites that the run has ended. They are not told why, since the error may quote one of them."""
        sites = self._sites
        list(sites.exchange((client, Payload({"kind": "stop"})) for client in sites.available(sites.everyone)))
        sites.wait_for_departures()

    def _deliver(self, folder: RunFolder, final_arrays: list[ArrayTree], problems: Sequence[DataProblem]) -> None:
        """Give the final model to the sites that do not have it yet."""
        sites = self._sites
        delivered = folder.read_json(_DELIVERED)["clients"] if folder.has(_DELIVERED) else []
        owed = set(sites.everyone) - set(delivered)
        if not owed:
            self._say(f"{folder.path} had finished, and no site was asked. New data needs another --out.")
        # Sites that were away in the last round are not waited for, but a server that has just started waits for all.
        asked = sites.wait_for(owed, at_least=0, patience=0 if self._has_trained else self._spec.deadline)

        summary = folder.result(Run.kind)

        def last_task(client: int) -> Payload:
            header = {"kind": "finish", "summary": _summary_for_site(summary, client, problems)}
            return Payload(header, final_arrays[client])

        for client, reply in zip(asked, sites.exchange((client, last_task(client)) for client in asked), strict=True):
            if failure := reply.failure(client):
                self._say(f"Site {sites.names[client]} did not confirm that it saved the model. {failure.reason}")
            else:
                delivered.append(client)
                folder.write_json(_DELIVERED, {"clients": sorted(delivered)})
        if away := owed - set(asked):
            self._say(f"The model did not reach {sites.listed(away)}.")
        if owed - set(delivered):
            self._say(f"To give the model to a site that lacks it, run this again with --out {folder.path}.")
        sites.wait_for_departures()


def _identify_code(spec: ServeSpec) -> tuple[dict[str, UserCode], ServerCode]:
    """Return whichever of the "model" and the "strategy" are a user's, and what the sites are told of the two.

    This loads a user's code, so a wrong name or `--param` is refused before any site is waited for.
    """
    code = {}
    sites_run_strategy = False
    if spec.model and spec.model not in BY_DATA and not family_of(spec.model):
        factory = models.find_factory(spec.model)
        if callable(spec.model) or not models.is_built_in(spec.model):
            code["model"] = UserCode.of(factory)
    if callable(spec.strategy) or spec.strategy not in BUILT_IN:
        factory = find_strategy(spec.strategy)
        code["strategy"] = UserCode.of(factory)
        if strategy := build_own(factory, spec.param):
            sites_run_strategy = type(client_half_of(strategy)) not in (Strategy, *BUILT_IN.values())
    names = without_folders({"spec": spec.model_dump()})["spec"]
    digests = {option: own.digest for option, own in code.items()}
    return code, ServerCode(names["model"], names["strategy"], digests, sites_run_strategy)


def _default_label(spec: ServeSpec, code: dict[str, UserCode]) -> str:
    """Return the start of the default folder's name. The rest comes from the sites' data."""
    unused = spec.unused() - set(READING)
    options = chosen_options(spec, exclude={"rounds", *unused})
    return folder_name("served", options | {option: own.mark for option, own in code.items()})


def _given_options(spec: ServeSpec, data: Json) -> list[str]:
    """Return the options that the user gave in place of defaults which the sites' `data` decides.

    The label cannot tell these runs apart: `--lr 0.001` is the default for images, but not for the model for tables.
    """
    is_table = "table" in data
    names = set()
    if spec.model == TABULAR or (spec.model is None and is_table):
        names = spec.model_fields_set & set(TRAINING_OPTIONS)
    if is_table and spec.select_by == "accuracy":
        names.add("select_by")
    return sorted(names)


def _default_name(label: str, agreement: Json) -> str:
    """Return the default folder's whole name, once the sites have described their data."""
    identity = {"data": agreement["fingerprints"]}
    return folder_name(
        label,
        identity | {key: agreement[key] for key in ("header_fingerprints", "given_options") if any(agreement[key])},
    )


def _summary_for_site(summary: Json, client: int, problems: Sequence[DataProblem]) -> Json:
    """Return the run's summary without what it says of the other sites, and of the server's folders."""
    history = [{key: value for key, value in row.items() if key not in _NOT_FOR_SITES} for row in summary["history"]]
    own = summary["clients"][client]
    about_sites = problem_sentences(problems)
    warnings = problem_sentences(problem for problem in problems if problem.source == own["site"])
    warnings += [sentence for sentence in summary.get("warnings", []) if sentence not in about_sites]
    return without_folders(summary) | {"history": history, "clients": [own], "warnings": warnings}
