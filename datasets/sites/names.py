"""Which site each client of a stored run is."""

from ...shared.storage.run_folder import Json


def site_names(record: Json | None, spec: Json) -> list[str]:
    """Return each client's site, or no names if the rows were partitioned anew.

    `record` is the part of a run's records that may list `sites`: its table if it has one, and else its data.
    """
    if "sites" in spec:
        return list(spec["sites"])
    if record and spec["partition"] == "sites":
        return list(record.get("sites", [])[: spec["clients"]])
    return []
