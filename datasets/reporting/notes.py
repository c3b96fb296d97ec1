"""What results say of a table, from the `table` entry of their records."""

from ...shared.storage.run_folder import Json

_MOST_NAMED = 12
GIVES_AWAY = 0.9  # Of the way from chance to a perfect score, by one column alone.
LEAK_CURE = "If it is not known before the outcome, leave it out with --drop."


def site_names(table: Json | None, spec: Json) -> list[str]:
    """The site of each client, unless the rows were dealt anew."""
    if "sites" in spec:
        return list(spec["sites"])
    return table["sites"][: spec["clients"]] if table and spec["partition"] == "sites" else []


def table_findings(table: Json | None, sites: list[str]) -> list[str]:
    if not table:
        return []
    used = table["features"]["columns"]
    dropped = table["features"]["dropped"]
    agreed = ", scaled and coded from the sites' pooled training moments" * bool(table["sites"])
    findings = [f'"{table["label"]}" is predicted from {len(used):,} column{"s" * (len(used) > 1)}{agreed}.']
    if sites:
        findings.append(f"The clients are {_listed([f'{number}: {site}' for number, site in enumerate(sites)])}.")
    for reason in dict.fromkeys(dropped.values()):
        findings.append(f"Left out, as {reason}: {_listed([name for name in dropped if dropped[name] == reason])}.")
    for name, auc in list(table.get("giveaways", {}).items())[:5]:
        findings.append(f'Column "{name}" (AUC {auc:.3f} alone) gives the label away. {LEAK_CURE}')
    if table.get("together"):
        findings.append(f"Rows {table['together']} are kept in one split.")
    if table["unlabelled"]:
        findings.append(f"Rows left out for having no label: {table['unlabelled']:,}.")
    return findings


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
