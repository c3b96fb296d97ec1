import numpy as np

from flkit.shared.storage.run_folder import SUMMARY, RunFolder
from flkit.vertical.deploy.label_holder.labels import read_label_column
from flkit.vertical.deploy.local_table import LocalTable
from flkit.vertical.deploy.spec import VerticalServeSpec


def test_a_finished_run_that_took_counts_for_classes_keeps_them(tables):
    network = {"parties": "lab", "listen": "127.0.0.1:9093", "certs": "certs"}
    spec = VerticalServeSpec.build({"id": "patient", "label": "outcome", "protect": False, "out": "run", **network})
    counts = np.random.default_rng(0).poisson(2.5, 300)
    table = LocalTable.read("clinic", tables["clinic"].assign(outcome=counts), spec)
    assert read_label_column(table, spec).task == "regression"
    RunFolder(spec.out).write_json(SUMMARY, {"status": "finished", "classes": list(map(str, np.unique(counts)))})
    assert read_label_column(table, spec).task == "multiclass"
