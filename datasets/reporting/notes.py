"""The sentences that results say about a table or about sites, from a run's records."""

from ...shared.storage.run_folder import Json
from ...shared.tasks.registry import recorded_task
from ...shared.wording import event_sentence, first_few

LEAK_CURE = "If it is not known before the outcome, leave it out with --drop."


def event_findings(data: Json) -> list[str]:
    """Say which class is the event, if a run's `data` record is that of a table with two classes."""
    classes = recorded_task(data).classes
    return [event_sentence(data["table"]["label"], classes)] if "table" in data and len(classes) == 2 else []


def table_findings(table: Json | None, sites: list[str]) -> list[str]:
    """Say which columns are used, who the clients are, and what was left out or looks wrong."""
    numbered_sites = [f"{number}: {site}" for number, site in enumerate(sites)]
    clients = [f"The clients are {first_few(numbered_sites)}."] if sites else []
    if not table:
        return clients
    used = len(table["features"]["columns"])
    columns = "1 column" if used == 1 else f"{used:,} columns"
    how = ", scaled and coded from the sites' pooled training statistics" if table["sites"] else ""
    findings = [f'"{table["label"]}" is predicted from {columns}{how}.', *clients]
    dropped = table["features"]["dropped"]
    for reason in dict.fromkeys(dropped.values()):
        findings.append(f"Left out, as {reason}: {first_few([name for name in dropped if dropped[name] == reason])}.")
    leak_metric = table.get("leak_metric", "AUC")
    for name, score in list(table.get("giveaways", {}).items())[:5]:
        findings.append(f'Column "{name}" ({leak_metric} {score:.3f} alone) gives the label away. {LEAK_CURE}')
    if table.get("together"):
        findings.append(f"Rows {table['together']} are kept in one split.")
    if across := table.get("across_sites"):
        findings.append(
            f"Rows {across['rows']} occur at several sites ({across['groups']:,} times), and each site splits its rows "
            "alone, as a real one does. If they are the same people, scores may be too high; one table with "
            "--client-column keeps them in one split."
        )
    if table["unlabelled"]:
        findings.append(f"Rows left out for having no label: {table['unlabelled']:,}.")
    return findings
