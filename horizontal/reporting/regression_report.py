"""The report of an exact model's run."""

from ...shared.reporting.overview import Overview
from ...shared.reporting.report import Section, settings, write_report
from ...shared.storage.run_folder import RunFolder
from ..records.stored_run import StoredRun
from ..spec import NETWORK_OPTIONS
from .clinical import clinical_sections
from .coefficients import coefficient_sections
from .options import options_in_effect


def write(run: StoredRun, overview: Overview, folder: RunFolder) -> None:
    """Write the report into the run's folder, with the coefficients in full as report/coefficients.csv."""
    in_effect = options_in_effect(run.summary["spec"])
    options = {name: value for name, value in in_effect.items() if name not in NETWORK_OPTIONS}
    rows = ", ".join(f"{count:,} {split}" for split, count in run.data["rows"].items())
    text = (
        f"The data has {rows} rows. The coefficients come from all of them, and each score from the splits before it."
    )
    sections = [
        *coefficient_sections(run.summary),
        *clinical_sections(run.summary, run.data),
        Section("Settings", text, table=settings(options)),
    ]
    write_report(folder, overview, sections, {"coefficients": run.coefficients.reset_index()})
