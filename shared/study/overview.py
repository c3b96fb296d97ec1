"""The parts of an overview that every study has: its table of scores, and how far it has come."""

from ..progress import format_duration
from ..reporting.overview import Overview
from .cells import cell_name
from .records import StudyRecords
from .rows import format_mean

_QUICK = "This is the quick version: it shows what the report looks like, and its numbers prove nothing."
_MIXED = "Some runs trained in bf16 and others in fp32, which may account for small differences between them."


def score_table(study: StudyRecords) -> list[list[str]]:
    """Return the headline measures of each cell as rows of text, the header first."""
    measures = study.headline_measures()
    table = [["", *(measure.replace("_", " ") for measure in measures)]]
    for part, labels, rows in study.groups():
        table.append([cell_name(part, labels), *(format_mean(rows, measure) for measure in measures)])
    return table


def study_overview(study: StudyRecords, table: list[list[str]], findings: list[str]) -> Overview:
    """Complete an analysis's table and findings with the study's title, its caveats and its progress."""
    title = study.summary["title"]
    sentences = list(findings)
    if study.summary["quick"]:
        title += " (quick version)"
        sentences.insert(0, _QUICK)
    precisions = {study.run_summary(row).get("plan", {}).get("precision") for row in study.summary["cells"]}
    if precisions >= {"bf16", "fp32"}:
        sentences.append(_MIXED)
    texts = [*findings, *(text for row in table for text in row)]
    sentences.append(_progress_sentence(study, shows_spread=any("±" in text for text in texts)))
    return Overview(title, table, sentences)


def _progress_sentence(study: StudyRecords, *, shows_spread: bool) -> str:
    counts = study.summary["counts"]
    seconds = study.summary["seconds"]
    text = "Cells: " + ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    text += f" in {format_duration(seconds)}." if seconds else "."
    if all(len(group.rows) == 1 for group in study.groups()):
        text += " One seed is descriptive only."
    elif shows_spread:
        text += " ± is the standard deviation over seeds."
    if counts["unfinished"] or counts["failed"]:
        text += " The same command takes up those that are unfinished or failed."
    return text
