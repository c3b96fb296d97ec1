"""A partition as a result of its own, with its skew."""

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
from .reporting.notes import site_names, table_findings
from .spec import PartitionSpec, dealing

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_PRINTED = 20


class Partition(Result):
    kind = "partition"

    @property
    def counts(self) -> "pd.DataFrame":
        """Training rows, clients × classes."""
        import pandas as pd

        return pd.DataFrame(self.summary["counts"], columns=self.summary["classes"]).rename_axis("client")

    @property
    def table(self) -> "pd.DataFrame":
        """A row a client: its size, and its distances from the pooled labels."""
        import pandas as pd

        return pd.DataFrame(self.summary["clients"]).set_index("client")

    def plot(self, kind: str = "bubbles", ax: "Axes | None" = None) -> "Axes":
        """The bubbles, stacked-bars or quantity chart."""
        from ..shared.reporting.figures import new_axes
        from .reporting.report import partition_charts

        charts = {c.name: c for c in partition_charts(np.array(self.summary["counts"]), self.summary["classes"])}
        if kind not in charts:
            raise InputError(f'There is no chart "{kind}". {suggest(kind, charts)}')
        return charts[kind].draw(ax or new_axes())

    def overview(self) -> Overview:
        summary = self.summary
        spec = self.summary["spec"]
        clients = summary["clients"] if spec["clients"] <= _MOST_PRINTED else []
        whole = {"client": "overall", "rows": sum(map(sum, summary["counts"])), **summary["skew"]}
        cells = [["client", "rows", *map(str.upper, skew.MEASURES)]] + [
            [str(row["client"]), f"{row['rows']:,}", *(f"{row[name]:.3f}" for name in skew.MEASURES)]
            for row in (*clients, whole)
        ]
        findings = [skew.sizes_sentence(np.array(summary["counts"]))]
        if spec["target_hd"]:
            findings.append(f"--alpha {spec['alpha']:g} gives this partition, with --seed {spec['seed']}.")
        if clients:
            findings.append("A client is compared with the pooled labels; overall HD and JSD compare the clients.")
        findings += table_findings(table := summary.get("table"), site_names(table, spec))
        return Overview(f"{summary['dataset']}, {dealing(spec)}", cells, findings)

    def write_report(self) -> None:
        from ..shared.reporting.report import Section, settings, write_report
        from .reporting.report import SKEW_NOTE, partition_charts

        charts = partition_charts(np.array(self.summary["counts"]), self.summary["classes"])
        clients = self.table.reset_index()
        sections = [Section("Skew", SKEW_NOTE, charts), Section("Settings", "", table=settings(self.summary["spec"]))]
        if len(clients) > _MOST_PRINTED:
            sections.insert(
                1,
                Section(
                    "Clients",
                    "Each against the pooled labels.",
                    table=clients.rename(columns={name: name.upper() for name in skew.MEASURES}),
                ),
            )
        write_report(self._files, self.overview(), sections, {"counts": self.counts, "clients": clients})


def record(spec: PartitionSpec) -> Partition:
    data = load_chosen(spec)
    dealt = partition(data, spec)
    counts = dealt.counts
    distances = skew.by_client(dealt.counts)
    summary = {
        "status": "finished",
        "dataset": data.name,
        "spec": dealt.spec.model_dump(),
        "classes": data.classes,
        "counts": counts.tolist(),
        "skew": skew.overall(counts),
        "clients": [
            {"client": client, "rows": int(row.sum()), **{name: float(distances[name][client]) for name in distances}}
            for client, row in enumerate(counts)
        ],
        **data.about,
    }
    identity = dealt.spec.model_dump(exclude={"dataset", *dealt.spec.unused()})
    identity |= {"counts": sha256({"counts": counts})[:16], "data fingerprint": data.fingerprint}
    with claim(spec.out, kind=Partition.kind, label=f"{data.name}-partition", identity=identity, details={}) as folder:
        folder.write_json(SUMMARY, summary)
        result = Partition(folder.path)
        if spec.report:
            result.write_report()
    return result
