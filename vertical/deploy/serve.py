"""The `serve` command of the label holder.

Everything that needs the parties comes first. The true labels are used only after the parties have left.
"""

from contextlib import ExitStack

from ...shared.errors import InputError
from ...shared.progress import ProgressDisplay
from ...shared.storage.run_folder import announce_stored_result
from ...shared.tls.credentials import Credentials
from ...shared.tls.names import SERVER
from ..data.sources import TableSource, tables_by_party
from ..inference.prediction import count_missing_parties
from ..spec import check_party_name
from .label_holder.coordinator import Coordinator
from .label_holder.prediction import JointPrediction
from .label_holder.refit import refit_and_score
from .label_holder.run import LabelHolderRun
from .local_table import LocalTable
from .result import LabelHolderResult
from .spec import VerticalServeSpec


def serve(source: TableSource, spec: VerticalServeSpec) -> LabelHolderResult:
    """Train with the parties, or resume doing so, and then make any joint predictions that `spec` asks for."""
    credentials = Credentials.load(spec.certs, SERVER)
    table = _read_table(source, spec)
    with ExitStack() as stack:
        run = LabelHolderRun(table, spec, stack)
        prediction = None if spec.predict is None else JointPrediction(run)
        if run.ledger and run.ledger.empty:
            ProgressDisplay(True).say(
                f"Started a new ledger in {run.ledger.path}. If you have one, stop and give it as --ledger."
            )

        if prediction or not run.is_trained:
            Coordinator(run, prediction).work_with_parties(credentials)
        else:
            ProgressDisplay(spec.progress).say(
                "The training is over, so the server does not listen, and no party need join."
            )

        summary = run.folder.summary()
        if summary and not prediction:
            announce_stored_result(run.folder)
        if not summary:
            refit_and_score(run)
        elif summary["privacy"] != run.privacy():
            run.folder.publish(summary | {"privacy": run.privacy()})
        run.remove_working_files()

        result = LabelHolderResult(run.folder.path)
        if spec.report:
            result.ensure_report()
        if prediction:
            frame = prediction.write()
            result.predictions = frame
            result.summary["predictions"] = {
                "rows": len(frame),
                "missing": count_missing_parties(frame),
                "notes": frame.attrs["notes"],
                "output": spec.output,
            }
    return result


def _read_table(source: TableSource, spec: VerticalServeSpec) -> LocalTable:
    """Read the label holder's table. If it has columns to learn from, its name must be free to use as a party's."""
    [(name, unnamed_source)] = tables_by_party(source).items()
    table = LocalTable.read(name, unnamed_source, spec)
    if table.columns:
        check_party_name(name, "Name the table as NAME=FILE.")
        if name.lower() in map(str.lower, spec.parties):
            raise InputError(f'Your own table is called "{name}", as is one of --parties. Give it as NAME=FILE.')
    return table
