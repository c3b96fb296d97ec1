"""A partition as a result of its own, with its measures of skew."""

from typing import TYPE_CHECKING

import numpy as np

from ..shared.arrays import sha256
from ..shared.errors import InputError, suggest
from ..shared.reporting.overview import Overview
from ..shared.result import Result
from ..shared.storage.run_folder import SUMMARY, claim
from .loading import load_chosen
from .partitioning import skew
from .partitioning.partitions import partition
from .reporting.notes import table_findings
from .sites.names import site_names
from .spec import PartitionSpec, describe_partition, without_unused_alpha
from .task_labels import task_findings

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_PRINTED_CLIENTS = 20


class Partition(Result):
    """The result of `partition`: each client's rows of each class, and how much the clients differ."""

    kind = "partition"

    @property
    def counts(self) -> "pd.DataFrame":
        """The number of training rows, as clients × classes."""
        import pandas as pd

        return pd.DataFrame(self.summary["counts"], columns=self.summary["classes"]).rename_axis("client")

    @property
    def table(self) -> "pd.DataFrame":
        """One row per client, with its size and its distances from the pooled labels."""
        import pandas as pd

        return pd.DataFrame(self.summary["clients"]).set_index("client")

    def plot(self, kind: str = "bubbles", ax: "Axes | None" = None) -> "Axes":
        """Draw how the classes are spread over the clients.

        Args:
            kind: The chart: "bubbles", "stacked-bars" or "quantity".
            ax: The axes to draw on. The default is a new figure.

        Returns:
            The axes.

        Example:
            >>> datasets.partition(dataset="digits", alpha=0.1).plot("stacked-bars")
        """
        from ..shared.reporting.figures import new_axes
        from .reporting.report import partition_charts

        counts = np.array(self.summary["counts"])
        charts = {chart.name: chart for chart in partition_charts(counts, self.summary["classes"])}
        if kind not in charts:
            raise InputError(f'There is no chart "{kind}". {suggest(kind, charts)}')
        return charts[kind].draw(ax or new_axes())

    def overview(self) -> Overview:
        """Return the closing table and findings."""
        summary = self.summary
        spec = summary["spec"]
        counts = np.array(summary["counts"])
        clients = summary["clients"] if spec["clients"] <= _MOST_PRINTED_CLIENTS else []
        overall = {"client": "overall", "rows": int(counts.sum()), **summary["skew"]}
        cells = [["client", "rows", *map(str.upper, skew.MEASURES)]]
        for row in (*clients, overall):
            cells.append([str(row["client"]), f"{row['rows']:,}", *(f"{row[name]:.3f}" for name in skew.MEASURES)])

        findings = [skew.sizes_sentence(counts), *task_findings(summary)]
        if spec["target_hd"]:
            findings.append(f"--alpha {spec['alpha']:g} gives this partition, with --seed {spec['seed']}.")
        if clients:
            findings.append("A client is compared with the pooled labels; overall HD and JSD compare the clients.")
        table = summary.get("table")
        findings += table_findings(table, site_names(table or summary, spec))
        return Overview(f"{summary['dataset']}, {describe_partition(spec)}", cells, findings)

    def write_report(self) -> None:
        """Write report.html and report.md into the folder."""
        from ..shared.reporting.report import Section, settings, write_report
        from .reporting.report import SKEW_NOTE, partition_charts

        charts = partition_charts(np.array(self.summary["counts"]), self.summary["classes"])
        clients = self.table.reset_index()
        sections = [Section("Skew", SKEW_NOTE, charts)]
        if len(clients) > _MOST_PRINTED_CLIENTS:  # Fewer clients are listed in the overview already.
            headed = clients.rename(columns={name: name.upper() for name in skew.MEASURES})
            sections.append(Section("Clients", "Each client is compared with the pooled labels.", table=headed))
        sections.append(Section("Settings", "", table=settings(without_unused_alpha(self.summary["spec"]))))
        write_report(self._files, self.overview(), sections, {"counts": self.counts, "clients": clients})


def record(spec: PartitionSpec) -> Partition:
    """Partition the data, write the counts and the skew into a folder, and return them."""
    data = load_chosen(spec)
    partitioned = partition(data, spec)
    counts = partitioned.counts
    distances = skew.by_client(counts)
    summary = {
        "status": "finished",
        "dataset": data.name,
        "spec": partitioned.spec.model_dump(),
        "classes": data.classes,
        "counts": counts.tolist(),
        "skew": skew.overall(counts),
        "clients": [
            {"client": client, "rows": int(row.sum()), **{name: float(distances[name][client]) for name in distances}}
            for client, row in enumerate(counts)
        ],
        **data.task_entries,
        **data.about,
    }
    identity = partitioned.spec.model_dump(exclude={"dataset", *partitioned.spec.unused()})
    identity |= {"counts": sha256({"counts": counts})[:16], "data fingerprint": data.fingerprint}
    with claim(spec.out, kind=Partition.kind, label=f"{data.name}-partition", identity=identity, details={}) as folder:
        folder.write_json(SUMMARY, summary)
        result = Partition(folder.path)
        if spec.report:
            result.write_report()
    return result
